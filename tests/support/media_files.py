"""The smallest files of each kind of media whose size can be read."""

import io
import struct
import wave

import pypdf


def png(width, height, padding=2000):
    header = struct.pack(">I4sIIBBBBB", 13, b"IHDR", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + header + bytes(padding)


def jpeg(width, height, notes=1):
    note = b"\xff\xfe" + struct.pack(">H", 60_002) + bytes(60_000)
    frame = b"\xff\xc0" + struct.pack(">HBHHB", 11, 8, height, width, 1) + bytes(3)
    return b"\xff\xd8" + note * notes + frame + b"\xff\xd9"


def pdf(pages):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    writer.write(file)
    return file.getvalue()


def wav(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(int(8000 * seconds)))
    return file.getvalue()
