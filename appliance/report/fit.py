"""Which quants fit a machine."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group

from appliance.backends.llama.placement import Machine, place
from appliance.core.wording import size_text
from appliance.report.tables import NOT_MEASURED, plain, table
from appliance.store.offers import Offer
from appliance.store.shape import Room


def fit_result(model: str, offers: Sequence[Offer], machine: Machine, context: int) -> dict[str, Any]:
    context = min(context, *(offer.shape.trained_context for offer in offers))
    rows = []
    for offer in offers:
        placement = place(offer.shape, machine, context)
        rows.append(
            {
                "quant": offer.quant,
                "file": offer.file,
                "size_bytes": offer.size_bytes,
                "memory_bytes": offer.shape.bytes_in_one_memory(Room(1, context)),
                "fits": machine.holds_wholly(placement),
                "device": placement and placement.device,
                "placement": placement and str(placement),
                "gpu_layers": placement and placement.gpu_layers,
                "vram_bytes": placement and placement.vram_bytes,
                "ram_bytes": placement and placement.ram_bytes,
                "slots": placement and placement.room.slots,
            }
        )
    return {"kind": "fit", "model": model, "context": context, "machine": machine, "quants": rows}


def machine_text(machine: Machine) -> str:
    cards = [f"{card.name} ({size_text(card.free_bytes)} free)" for card in machine.cards] or ["no usable GPU"]
    return f"{', '.join(cards)} and {size_text(machine.ram_bytes)} of free RAM"


def fit_summary(result: dict[str, Any]) -> Group:
    quants = [row["quant"] for row in result["quants"]]
    rows = (
        (
            row["quant"] if quants.count(row["quant"]) == 1 else row["file"],
            *(size_text(row["size_bytes"]), size_text(row["memory_bytes"])),
            "yes" if row["fits"] else "partly" if row["device"] else "no",
            row["placement"] or NOT_MEASURED,
            row["slots"] or NOT_MEASURED,
        )
        for row in result["quants"]
    )
    return Group(
        plain(f"{result['model']} at a context of {result['context']:,}, with {machine_text(result['machine'])}"),
        "",
        table(["Quant", ">Size", ">Needs", "Fits", "Runs on", ">Slots"], rows),
    )
