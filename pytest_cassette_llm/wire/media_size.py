"""Read how large a piece of media is: its width and height, its pages, or its seconds.

Only headers are read. Base64 is decoded a block at a time, as far as a reader asks for it, so a
large file takes no longer than a small one. Media that is damaged, or whose size can't be found
within a fixed amount of reading, has no size.
"""

import base64
import io
import re
from typing import Any, NamedTuple

_MOST_READ = 400_000
"""A reader may take this many bytes of one file."""
_LARGEST = 100_000
"""No provider takes more pixels on a side, more pages or more seconds than this."""

_WAV_HEADER = 44

_SIZE_IN_LABEL = re.compile(
    r" (?:(?P<width>\d{1,6})x(?P<height>\d{1,6})|(?P<pages>\d{1,6}) pages?"
    r"|(?P<seconds>\d{1,6}\.\d\d) seconds)>$"
)

# A file is known by its first bytes, since the type that a request gives it is often wrong.
_IMAGE = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP|....ftyp(avif|hei|mif1)")
_SOUND_OR_VIDEO = re.compile(
    rb"(?s)RIFF....WAVE|fLaC|OggS|ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|....ftyp"
)


class MediaSize(NamedTuple):
    """An image's width and height, a PDF's pages, or the seconds of a sound or a video."""

    width: int = 0
    height: int = 0
    pages: int = 0
    seconds: float = 0

    def __str__(self) -> str:
        """Return the size as a cassette's label spells it."""
        if self.pages:
            return "1 page" if self.pages == 1 else f"{self.pages} pages"
        if self.seconds:
            return f"{self.seconds:.2f} seconds"
        return f"{self.width}x{self.height}"


def size_in_label(label: str) -> MediaSize | None:
    """Return the size at the end of the label that a cassette stores for media, if it has one."""
    found = _SIZE_IN_LABEL.search(label)
    if found is None:
        return None
    width, height, pages, seconds = found.groups("0")
    return _if_plausible(MediaSize(int(width), int(height), int(pages), float(seconds)))


def label_without_size(label: str) -> str:
    """Return a stored label with only its type, length and digest."""
    return _SIZE_IN_LABEL.sub(">", label)


def measure(content: str | bytes, start: int = 0) -> MediaSize | None:
    """Return the size of media that is given as bytes, or as base64 from `start` on."""
    if isinstance(content, str) and "\n" in content[start : start + 100]:
        # The place of a byte can't be worked out in base64 that is broken into lines.
        content, start = content[start:].replace("\r", "").replace("\n", ""), 0
    try:
        return _if_plausible(_read_size(io.BufferedReader(_Content(content, start), 1024)))
    except ImportError:
        # A broken installation must not pass for media that has no size.
        raise
    except Exception:  # the libraries raise errors of every kind for damaged files
        return None


def _read_size(file: Any) -> MediaSize:
    # Each library is imported only for its kind of file, since most tests send none.
    head = file.read(16)
    file.seek(0)
    if _IMAGE.match(head):
        import imagesize

        return MediaSize(*imagesize.get(file))
    if head.startswith(b"%PDF"):
        import pypdf

        pages: Any = pypdf.PdfReader(file, strict=True).root_object["/Pages"]
        return MediaSize(pages=int(pages["/Count"]))
    if _SOUND_OR_VIDEO.match(head):
        from tinytag import TinyTag

        sound = TinyTag.get(file_obj=file, tags=False)
        seconds = sound.duration or 0
        bits = (sound.samplerate or 0) * (sound.channels or 0) * (sound.bitdepth or 0)
        if head.startswith(b"RIFF") and bits:
            # A WAV that was written as a stream gives its length as 0, or as the most that fits.
            in_file = (file.seek(0, io.SEEK_END) - _WAV_HEADER) * 8 / bits
            seconds = min(seconds, in_file) or in_file
        # A label keeps two decimals, and a request must have the same size as its label.
        return MediaSize(seconds=round(seconds, 2))
    return MediaSize()


def _if_plausible(size: MediaSize) -> MediaSize | None:
    is_given = (size.width and size.height) or size.pages or size.seconds
    if is_given and all(0 <= number <= _LARGEST for number in size):
        return size
    return None


class _Content(io.RawIOBase):
    """A file over bytes or base64, which refuses to give more than `_MOST_READ` bytes."""

    def __init__(self, content: str | bytes, start: int) -> None:
        self._content = content
        self._start = start
        self._position = 0
        self._allowance = _MOST_READ
        self._length = len(content)
        if isinstance(content, str):
            self._length = (len(content) - start) * 3 // 4 - content.count("=", -2)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self._position, self._length)[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._length)
        if end <= self._position:
            return 0
        self._allowance -= end - self._position
        if self._allowance < 0:
            raise OSError("the file's size was not found in its headers")
        data = self._bytes(self._position, end)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _bytes(self, begin: int, end: int) -> bytes:
        if isinstance(self._content, bytes):
            return self._content[begin:end]
        # Every four characters hold three bytes.
        first, last = begin // 3, (end + 2) // 3
        text = self._content[self._start + 4 * first : self._start + 4 * last]
        # This decodes both alphabets, and ignores padding that is not needed.
        return base64.urlsafe_b64decode(text + "==")[begin - 3 * first : end - 3 * first]
