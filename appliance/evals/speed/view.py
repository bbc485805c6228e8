"""The table of timings, which the report of any run with timed calls shows."""

from appliance.evals.speed.result import SpeedRow, fastest_first
from appliance.render.blocks import Media, Strip, Strips, Table
from appliance.render.figures import figure

_OTHER_LENGTH = "Latency is left out where the replies had another length. Compare the tokens a second."


def speed_table(rows: list[SpeedRow]) -> Table:
    rows = fastest_first(rows)
    names = [f"{row.model} *" if row.marks else row.model for row in rows]
    cells = [
        (
            *(name, *(figure(None if row.other_length else each, ".2f") for each in (row.p50_s, row.p95_s))),
            *(row.n, figure(row.ttft_p50_s, ".2f")),
            *(figure(each, ".0f") for each in (row.prompt_tokens_per_s, row.tokens_per_s, row.output_tokens)),
            row.tier,
        )
        for name, row in zip(names, rows, strict=True)
    ]
    strips = [
        Strip(name, f"{row.p50_s:.2f} s", row.latencies_s)
        for name, row in zip(names, rows, strict=True)
        if row.p50_s and not row.other_length
    ]
    legend = "Each dot is one call, run alone after a warm-up. pp is prompt processing, and tg text generation."
    note = _OTHER_LENGTH if any(row.other_length for row in rows) else ""
    title = f"Speed with {rows[0].depth:,} tokens in the context" if rows[0].depth else "Latency and speed"
    headings = ["Model", ">P50 s", ">P95 s", ">n", ">TTFT s", ">pp t/s", ">tg t/s", ">Tokens", "Tier"]
    return Table(title, headings, cells, note, Media.SCREEN, legend, [Strips(strips, [0], " s")])
