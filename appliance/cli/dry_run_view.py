"""A dry run on the terminal."""

from collections import Counter
from collections.abc import Iterator

from appliance.core.wording import counted, duration_text, size_text, usd_text
from appliance.render.blocks import Table, Text, View
from appliance.runs.dry_run import DryRun
from appliance.store.locate import pull_command


def dry_run_view(plan: DryRun) -> View:
    pairs = Counter(juror for pair in plan.coverage for juror in pair.jurors)
    headings = ["Model", "Family", "Role", ">Calls", ">Loads", *([">Pairs it may judge"] if pairs else [])]
    models = [
        (m.name, ", ".join(m.families), m.role, m.calls, m.loads, pairs[m.name])[: len(headings)] for m in plan.models
    ]
    places = [
        (m.name, m.placement, m.slots, m.timed_placement) for m in plan.models if m.placement or m.timed_placement
    ]
    tokens = [(m.name, m.prompt_tokens, m.output_tokens, usd_text(m.cost_usd)) for m in plan.models]
    return View(
        f"Method {plan.method}: {'at most' if plan.first_stage else 'about'} {counted(plan.calls, 'call')} and "
        f"{counted(plan.model_loads, 'model load')}, if nothing fails.",
        [
            Table("", headings, models),
            Table("", ["Model", "Runs on", ">Slots", "Timed on"], places),
            Table("", ["Model", ">Tokens in", ">Tokens out", ">Cost"], tokens),
            Table("", ["Phase", ">Calls"], list(plan.calls_by_phase.items())),
            *map(Text, _lines(plan)),
        ],
        "The run is large, so the figures of each model come from a sample." if plan.sampled else "",
    )


def _lines(plan: DryRun) -> Iterator[str]:
    if first := plan.first_stage:
        time = "" if first.duration_s is None else f", roughly {duration_text(first.duration_s)}"
        yield (
            f"The first stage: {counted(first.calls, 'call')}, {counted(first.model_loads, 'model load')}, "
            f"cost {usd_text(first.cost_usd)}{time}. The battle ends as soon as it is decided. "
            "All other figures are the most that it can take, if nobody drops out before `max_questions`."
        )
    limit = "" if plan.max_cost_usd is None else f" The run stops before {usd_text(plan.max_cost_usd)}."
    yield f"These figures suppose that every text reaches its limit. Cost: {usd_text(plan.cost_usd)}.{limit}"
    if plan.duration_s is None:
        yield "Download size and duration are unknown: a model's header could not be read from the Hub."
    else:
        download = f", after downloading {size_text(plan.download_bytes)}" if plan.download_bytes else ""
        yield f"Roughly {duration_text(plan.duration_s)}{download}."
    if plan.coverage:
        fewest = min(len(pair.jurors) for pair in plan.coverage)
        yield f"Each of the {counted(len(plan.coverage), 'pair')} has at least {counted(fewest, 'eligible juror')}."
    yield from (f"Not in the store yet: {pull_command(name)}" for name in plan.missing)
    for each in sorted(plan.transfers, key=lambda each: each.to):
        what = f"the key in {each.what}" if each.kind == "key" else each.what
        yield f"To {each.to}: {what}{'' if each.approved else ' (needs your approval)'}"
    if not plan.transfers:
        yield "Nothing leaves this machine."
    yield from (f"Warning: {line}" for line in plan.warnings)
