"""A battle's result on one screen."""

from rich.console import Group, RenderableType
from rich.table import Table

from appliance.core.wording import counted
from appliance.evals.common.result import Result
from appliance.evals.common.view import measurements, warnings
from appliance.render.tables import NOT_MEASURED, figure, plain, strength_text, table, with_margin


def battle_summary(result: Result) -> Group:
    extent = ", ".join(
        counted(number, noun)
        for number, noun in (
            (len(result["ranking"]), "contestant"),
            (len(result["questions"]), "question"),
            (result["rounds"], "round"),
            (len(result["duels"]), "duel"),
            (len(result["challenges"]), "challenge"),
        )
    )
    parts: list[RenderableType] = [
        plain(result["topic"], "bold"),
        plain(f"Method {result['method']}, seed {result['seed']}: {extent}"),
        *warnings(result),
        "",
        _ranking(result),
        "",
        *map(plain, result["conclusion"]),
        "",
        _opinions(result),
        "",
        _jurors(result),
        "",
        *measurements(result, [row["model"] for row in result["ranking"]]),
        plain(" ".join(result["limits"]), "dim"),
    ]
    # The answer comes last, where a terminal leaves the eye.
    if advice := result["recommendation"]:
        parts += ["", plain(advice["headline"], "bold"), *map(plain, advice["evidence"]), plain(advice["rule"], "dim")]
    return Group(*parts)


def _ranking(result: Result) -> Table:
    return table(
        [">#", "Model", ">Score", ">Peer", ">Chall.", ">Cons.", ">Strength", ">Bracket"],
        (
            (
                place if row["group"] else NOT_MEASURED,
                row["model"],
                with_margin(row["score"], row["score_interval"], ".1f", scale=100),
                *(figure(row[part], scale=100) for part in ("peer", "challenge", "consistency")),
                strength_text(row),
                row["group"] or "unranked",
            )
            for place, row in enumerate(result["ranking"], 1)
        ),
    )


def _opinions(result: Result) -> Table:
    return table(
        ["Model", ">Self-grade", ">Score / 10", ">Jurors' grade", ">Justified attacks"],
        (
            (
                row["model"],
                *(figure(row["self_grade"]), figure(row["score"], scale=10), figure(row["mean_grade"])),
                f"{row['justified_attacks']} of {row['attacks']}",
            )
            for row in result["ranking"]
        ),
    )


def _jurors(result: Result) -> Table:
    return table(
        ["Juror", ">Audit", ">Duels", ">Seat bias", ">Longer wins", ">Agreement"],
        (
            (
                row["juror"],
                f"{row['hits']}/{row['controls']} {'passed' if row['passed'] else 'failed'}"
                if row["controls"]
                else NOT_MEASURED,
                row["duels"],
                figure(row["seat_bias"], "+.2f"),
                *(figure(row[share], ".0%") for share in ("prefers_longer", "agreement")),
            )
            for row in result["jury"]
            if row["duels"] or row["controls"]
        ),
    )
