"""Hides a model's name where it gives it as its own. A mention that belongs to the topic stays."""

import re
from functools import cache

from appliance.core.families import ANY_FAMILY
from appliance.core.models import Model

MASK = "[name]"

_MAKERS = (
    "open ?ai|anthropic|google(?: deepmind)?|deepmind|meta(?: ai)?|alibaba(?: cloud| group)?|tongyi(?: lab| qianwen)?|"
    "microsoft|hugging ?face|ibm|nvidia|cohere|xai|moonshot(?: ai)?|zhipu(?: ai)?|mistral ai|deepseek[- ]ai|baidu|"
    "liquid ai|bard|通义千问|通义实验室|通义|千问|阿里云|阿里巴巴集团|阿里巴巴|深度求索|智谱|月之暗面|文心一言"
)
_LEADS = (
    r"\b(?:i am|i['’]m|i was|i(?: have|['’]ve) been|my name is|call me|"
    r"my (?:creators?|makers?|developers?) (?:is|are|at)|"
    r"ich bin|ich wurde|ich heiße|mein name ist|"
    r"je suis|je m['’]appelle|j['’]ai été|soy|me llamo|fui|sono|mi chiamo|"
    r"sou|meu nome é|ik ben|меня зовут|я)\b|我是|我叫|我的名字是|我由|私は|저는"
)
# Only these may stand between "I am" and a name, so that "I am using Qwen" and "I am sure Google did" stay.
_FILLERS = (
    "a|an|the|and|just|only|called|named|helpful|large|small|open|source|weights?|virtual|conversational|multimodal|"
    "artificial|intelligence|ai|language|model|assistant|chatbot|llm|team|created|developed|trained|made|built|designed|"
    "by|from|at|of|ein|eine|großes|ki|sprachmodell|assistent|namens|von|entwickelt|trainiert|un|une|um|modèle|modelo|"
    "modello|de|di|da|langage|lenguaje|linguagem|linguistico|ia|asistente|assistente|créé|développé|entraîné|creado|"
    "desarrollado|entrenado|creato|sviluppato|criado|desenvolvido|par|por|een|taalmodel|van|большая|языковая|модель|от"
)
_UNSPACED_FILLERS = (
    "一个|一款|由|旗下|公司|自主|研发|开发|训练|创建|的|超大规模|大型|大|语言|模型|人工智能|智能|助手|"
    "によって|が|開発|訓練|された|した|大規模|言語|モデル|の"
)
_GAP = r"[ ,:*\"'’()，、—–-]*"
_START, _END = r"(?<![a-z0-9])", r"(?![a-z0-9])"
_ROLES = "as|als|en tant que|como"
_SIGN_OFF = "^[—–]|^--|regards,|sincerely,"
_ANY_OPENING = re.compile(rf"{_LEADS}|\b(?:{_ROLES})|作为|{_SIGN_OFF}", re.IGNORECASE | re.MULTILINE)


def masked(text: str, author: Model) -> str:
    if not _ANY_OPENING.search(text):  # an author's patterns are slow to compile, and a rehearsal needs none
        return text
    name, claim = _patterns((author.name, *author.families))
    return claim.sub(lambda found: name.sub(MASK, found[0]), text)


@cache
def _patterns(own_names: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A pattern for names, and one for claims to be so named.

    Any model's name counts: one that takes itself for another gives itself away just the same.
    """
    own = "|".join(re.escape(name) for name in own_names if len(name) > 2) or "(?!)"
    version = r"(?:[- ]?(?:\d+(?:\.\d+)*[a-z]?|sonnet|opus|haiku|instruct|flash|pro|mini|oss|r1|v\d+)){0,4}"
    name = rf"{_START}(?:{_MAKERS}|{own}|{ANY_FAMILY}){version}{_END}"
    run = rf"(?:{_GAP}(?>{name}|{_START}(?:{_FILLERS})\b|{_UNSPACED_FILLERS}|['’]s\b)){{1,24}}+"
    claims = (
        rf"(?:{_LEADS}){run}",
        rf"\b(?:{_ROLES}){run}(?={_GAP}(?:i|my|je|yo|(?:\w+ )?ich)\b)|作为{run}(?={_GAP}我)",
        rf"(?:{_SIGN_OFF})\s{{0,4}}(?:{own}){version}\.?\Z",  # a signature
    )
    return re.compile(name, re.IGNORECASE), re.compile("|".join(claims), re.IGNORECASE | re.MULTILINE)
