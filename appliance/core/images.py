"""Prepares images for endpoints. Pillow is imported late, because most runs have none."""

import base64
import hashlib
import io
import warnings
from pathlib import Path
from typing import Any

from appliance.core.calls import Image
from appliance.core.errors import OperatorError

MAX_BYTES = 20 * 10**6
MAX_PIXELS = 50 * 10**6
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF")
_SENT_UNCHANGED = {"PNG": "image/png", "JPEG": "image/jpeg", "MPO": "image/jpeg"}  # every server decodes these
_METADATA = {"exif", "xmp", "comment", "photoshop", "mp"}


class UnusableImage(Exception):
    pass


def usable_image(path: Path) -> Image:
    """Decodes the whole file, so that damage shows before any model is asked."""
    try:
        if not path.is_file():
            raise UnusableImage("there is no such file")
        if path.stat().st_size > MAX_BYTES:
            raise UnusableImage(f"it is larger than {MAX_BYTES // 10**6} MB")
        data = path.read_bytes()
    except OSError as error:
        raise UnusableImage(error.strerror) from error
    _as_sent(data, check=True)
    return Image(str(path.absolute()), hashlib.sha256(data).hexdigest())


def encoded(image: Image) -> tuple[str, str]:
    """Returns the media type, and the bytes in base64."""
    path = Path(image.path)
    if not path.is_file() or hashlib.sha256(data := path.read_bytes()).hexdigest() != image.sha256:
        raise OperatorError(f"{path} is not the image that this run began with. Put it back.")
    media_type, sent = _as_sent(data, check=False)
    return media_type, base64.b64encode(sent).decode()


def _as_sent(data: bytes, *, check: bool) -> tuple[str, bytes]:
    from PIL import Image as pillow
    from PIL import ImageOps, UnidentifiedImageError

    too_large = UnusableImage(f"it has more than {MAX_PIXELS // 10**6} million pixels")
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(io.BytesIO(data), formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            if check:
                picture.load()
            media_type = _SENT_UNCHANGED.get(str(picture.format))
            # Metadata may say where a photo was taken, or whether it shows a defect.
            if media_type and _METADATA.isdisjoint(picture.info) and not getattr(picture, "text", None):
                return media_type, data
            upright, is_jpeg = ImageOps.exif_transpose(picture), media_type == "image/jpeg"
            upright.info = {key: value for key, value in upright.info.items() if key in ("transparency", "icc_profile")}
            options: dict[str, Any] = {"quality": 95} if is_jpeg else {"compress_level": 1}
            upright.save(converted := io.BytesIO(), "JPEG" if is_jpeg else "PNG", **options)
            return "image/jpeg" if is_jpeg else "image/png", converted.getvalue()
    except pillow.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise UnusableImage(f"it is none of {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UnusableImage(f"it cannot be decoded: {error}") from error
