"""Warnings that hold wherever models answer and others judge."""

from collections.abc import Iterator, Sequence

SAME_FAMILY = "same_family_jury is set: jurors may judge their own family, and may favour it."
_CUT_OFF_SHARE = 0.2


def count_answers(answers: Sequence[tuple[str | None, bool]]) -> dict[str, int]:
    """Each is a text, or None after a failure, and whether it was cut off."""
    return {
        "asked": len(answers),
        "failed": sum(text is None for text, _ in answers),
        "empty": sum(text == "" for text, _ in answers),
        "cut_off": sum(cut_off for _, cut_off in answers),
    }


def about_answers(counts: dict[str, dict[str, int]], *, if_empty: str, if_failed: str) -> Iterator[str]:
    for kind, share, what, consequence in (
        ("cut_off", _CUT_OFF_SHARE, "cut off at max_tokens", "They were judged as they stand; raise max_tokens."),
        ("empty", 0, "empty", if_empty),
        ("failed", 0, "lost to technical failures", if_failed),
    ):
        if hit := [f"{name} {n[kind]} of {n['asked']}" for name, n in counts.items() if n[kind] > share * n["asked"]]:
            yield f"Answers {what}: {', '.join(hit)}. {consequence}"
