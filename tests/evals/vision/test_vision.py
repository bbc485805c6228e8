"""`vision`, against a stand-in that decodes each image and looks at its pixels."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageChops

from appliance.core import calls
from appliance.core.calls import Reply
from appliance.core.errors import InputError
from appliance.core.images import encoded, usable_image
from appliance.core.settings import SpeedSettings
from appliance.evals.vision.example_images import DEFECTS, plate
from appliance.evals.vision.method import vote
from appliance.evals.vision.result import detection
from appliance.evals.vision.settings import LabelledImage, Vision, read_labelled_images
from appliance.stats.intervals import paired_interval, wilson_interval
from tests.support.chat import completion, is_own, stream
from tests.support.cli import appliance, appliance_json, write_battle
from tests.support.scripted import Scripted, play, remote


def pixels(body):
    part = body["messages"][-1]["content"][0]
    image = Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2])))
    assert part["image_url"]["url"].startswith(f"data:{Image.MIME[image.format]};base64,")
    return np.asarray(image.convert("RGB"), int)


SIGHTS = {
    "sees-rust": lambda rgb: (rgb[..., 0] - rgb[..., 2] > 40).any(),
    "sees-nothing": lambda rgb: False,
    "sees-everything": lambda rgb: True,
}


def looking(exchange, body):
    if is_own(body):
        return False
    if body["model"] == "text-only":
        exchange.send(400, {"error": {"message": "image input is not supported"}})
    else:
        stream(exchange, completion(f'{{"defect": {str(bool(SIGHTS[body["model"]](pixels(body)))).lower()}}}'))
    return True


@pytest.fixture
def photos():
    (folder := Path("photos")).mkdir()
    for name, defect in {"rusty.png": "rust", "Rusty Too.bmp": "rust", "fine.jpg": "", "cracked.webp": "crack"}.items():
        plate(name, defect).save(folder / name)
    return folder


def labelled(folder, text):
    (folder / "labels.csv").write_text(text, newline="")
    return {image.name: image.defect for image in read_labelled_images(folder, folder / "labels.csv")[0]}


def test_rates_and_their_intervals():
    truth, said = [True] * 10 + [False] * 6, [True] * 6 + [False] * 2 + [None] * 2 + [True] * 2 + [False] * 4
    row = vars(detection("m", None, truth, said))
    assert (row["recall"], row["precision"], row["false_alarm_rate"], row["unanswered"]) == (0.75, 0.75, 1 / 3, 2)
    assert wilson_interval(5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4) and wilson_interval(0, 0) is None
    assert paired_interval(3, 0, 3)[0] < 0 < paired_interval(10, 2, 100)[0]


def test_a_council_goes_by_the_majority_of_those_who_answered_and_a_tie_is_a_defect():
    votes = [[True, False, False], [True, False], [None, None, False], [None, None]]
    assert list(map(vote, votes)) == [False, True, False, None]


@pytest.mark.parametrize("defect", DEFECTS)
def test_each_planted_defect_changes_the_image_and_the_seed_fixes_all_else(defect):
    for seed in map(str, range(20)):
        changed = np.asarray(ImageChops.difference(plate(seed, defect), plate(seed, ""))).max(axis=2) > 15
        assert 10 < changed.sum() < 2000 and plate(seed, defect) == plate(seed, defect)


def test_the_example_set_runs_end_to_end_with_a_council(server):
    server.trick = looking
    models = [
        server.model("sees-nothing"),
        *(server.model(n, role="councilonly") for n in ("sees-rust", "sees-everything")),
    ]
    result = appliance_json("vision", write_battle(models, councils=[{"name": "all", "members": list(SIGHTS)}]))
    council, single = result["detection"]
    assert (len(result["images"]), council["model"], council["found"], council["missed"]) == (300, "all", 30, 120)
    assert (council["false_alarms"], single["recall"], result["gap"]["recall"]) == (0, 0, 0.2)
    assert len(server.asked()) == 900 and "plate-" not in str(server.asked()[0]["messages"])


def test_an_unusable_image_is_named_and_counted_and_never_a_miss(server, photos):
    server.trick = looking
    (photos / "torn.png").write_bytes((photos / "rusty.png").read_bytes()[:900])
    (photos / "text.png").write_text("no image")
    (photos / "heavy.png").write_bytes(bytes(21 * 10**6))
    Image.new("1", (8000, 8000)).save(photos / "vast.png")
    plate("", "").save(photos / "forgotten.png")
    bad = ["gone.png", "heavy.png", "text.png", "torn.png", "vast.png"]
    labelled(photos, "file,defect\nfine.jpg,no\n" + "".join(f"{n},yes\n" for n in [*bad, "rusty.png", "Rusty Too.bmp"]))
    file = write_battle([server.model("sees-rust"), server.model("text-only")], vision={"images": "photos"})
    result = appliance_json("vision", file)
    seeing, blind = result["detection"]
    assert [each["file"] for each in result["unusable_images"]] == bad and "5 images that" in result["warnings"][0]
    assert result["unlabelled_images"] == ["cracked.webp", "forgotten.png"]
    assert (seeing["found"], seeing["missed"], blind["recall"], blind["unanswered"]) == (2, 0, None, 3)
    assert "torn.png" in next(Path("runs").glob("*/report.html")).read_text()


def test_anthropic_gets_the_image_in_its_own_format(photos):
    from appliance.backends.api.wire import WIRES
    from appliance.core.calls import Message
    from appliance.core.images import usable_image

    body = WIRES["messages"].body([Message("user", "Well?", usable_image(photos / "fine.jpg"))], {})
    source = body["messages"][0]["content"][0]["source"]
    assert (
        source["media_type"] == "image/jpeg" and base64.b64decode(source["data"]) == (photos / "fine.jpg").read_bytes()
    )


def test_labels_load_as_spreadsheets_save_them(photos):
    saved = '\ufeffLine 3\r\n\r\nNote;File name;Label\r\n;RUSTY.PNG ;TRUE\r\n;;\r\nx;".\\fine.jpg";OK\r\n'
    assert labelled(photos, saved) == {"fine.jpg": False, "rusty.png": True}
    assert labelled(photos, "file,defect\nRusty\N{NO-BREAK SPACE}Too.bmp,yes\n") == {"Rusty Too.bmp": True}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("rusty.png,maybe", "line 3: the label 'maybe' is unknown"),
        ("rusty.png,-1", "line 3: the label '-1' is unknown"),
        ("fine.jpg,yes", "line 3: fine.jpg has the opposite label"),
        ('rusty.png,"yes\ncracked.webp,yes', "line 3: .* Check its quotes"),
        ("../secret.png,yes", "line 3: .* is not the name of a file inside"),
    ],
)
def test_a_wrong_label_names_its_line(photos, row, message):
    with pytest.raises(InputError, match=message):
        labelled(photos, f"file,defect\nfine.jpg,no\n{row}\n")


def test_labels_load_from_json_lines_and_a_column_that_marks_rows_to_skip_is_refused(photos):
    Path("l.jsonl").write_text('{"file": "fine.jpg", "defect": false, "by": "QA"}\n{"file": "rusty.png", "defect": 1}')
    assert [image.defect for image in read_labelled_images(photos, Path("l.jsonl"))[0]] == [False, True]
    with pytest.raises(InputError, match="line 3: the column `skip`"):
        labelled(photos, "file,defect,skip\nfine.jpg,no,\nrusty.png,yes,x\n")


def test_neither_a_few_lucky_answers_nor_always_saying_defect_comes_first():
    # Ten defects, then ten sound images. "-" is a failed call.
    said = {
        "always": "y" * 20,
        "blind": "-" * 20,
        "lucky": "y---------n---------",
        "no-sound-ones": "y" * 10 + "-" * 10,
        "skips-hard-ones": "yyyyyyn---" + "n" * 10,
        "sound": "yyyyyyynnn" + "n" * 10,
    }

    def script(call):
        if call.phase == "check":
            return None
        word = said[call.model.name][int(call.key.split("/")[1][1:]) - 1]
        return Reply(failure="boom") if word == "-" else Reply(json.dumps({"defect": word == "y"}))

    images = tuple(LabelledImage(f"{n}.png", n < 10, calls.Image(f"{n}.png", "0")) for n in range(20))
    settings = Vision(models=tuple(map(remote, said)), inspect="", images=images, speed=SpeedSettings(runs=0))
    order = [row["model"] for row in play(settings, Scripted(script))["detection"]]
    assert order == ["sound", "skips-hard-ones", "always", "no-sound-ones", "lucky", "blind"]


def test_a_local_file_is_refused_with_the_way_to_serve_it(tiny_field):
    assert "llama-server --mmproj" in appliance("vision", write_battle(tiny_field), code=2).stderr


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_a_photo_is_sent_upright_and_without_its_metadata(name):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription], exif[ExifTags.Base.Orientation] = "secret place", 6
    Image.new("RGB", (8, 4)).save(name, exif=exif, comment="secret")
    sent = base64.b64decode(encoded(usable_image(Path(name)))[1])
    assert b"secret" not in sent and Image.open(io.BytesIO(sent)).size == (4, 8)
