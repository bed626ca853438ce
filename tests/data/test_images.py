import av
import numpy as np
import pytest
from PIL import Image

from tibet_d2.data.capture import capture_time
from tibet_d2.data.images import UnreadablePhoto, read_header, read_photo

GREYS = np.add.outer(np.arange(40) * 2, np.arange(64) * 2).astype(np.uint8)
PLAIN = Image.fromarray(GREYS).convert("RGB")


def assert_reads_as_plain(path):
    assert read_header(path).size == PLAIN.size
    np.testing.assert_allclose(np.asarray(read_photo(path), int), np.asarray(PLAIN), atol=4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(("orientation", "degrees"), [(3, 180), (6, 90), (8, 270)])
def test_photos_come_upright(tmp_path, suffix, orientation, degrees):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PLAIN.rotate(degrees, expand=True).save(tmp_path / f"a.{suffix}", exif=exif)
    assert_reads_as_plain(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (PLAIN.convert("L"), "a.jpg"),
        (PLAIN.convert("CMYK"), "a.jpg"),
        (PLAIN.convert("RGBA"), "a.png"),
        (PLAIN.convert("L").convert("P"), "a.png"),
        (PLAIN, "a.heic"),
        (PLAIN, "a.avif"),
        (Image.fromarray(GREYS.astype(np.uint16) * 257), "a.png"),
        (Image.fromarray((GREYS.astype(np.uint16) * 257).astype(">u2")), "a.tif"),
    ],
)
def test_every_pixel_format_gives_the_same_picture(tmp_path, image, name):
    image.save(tmp_path / name)
    assert_reads_as_plain(tmp_path / name)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize(
    ("codec", "pixel_format", "options"),
    [
        ("tiff", "gray16le", {}),
        ("tiff", "rgb48le", {"compression_algo": "raw"}),
        ("tiff", "rgb48le", {"compression_algo": "lzw"}),
        ("png", "rgb48be", {}),
    ],
)
def test_samples_are_scaled_by_their_bit_depth(tmp_path, bits, codec, pixel_format, options):
    source = np.asarray(PLAIN) if "rgb" in pixel_format else GREYS
    samples = (source / 255 * (2**bits - 1)).round().astype(np.uint16)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height = PLAIN.size
    encoder.pix_fmt, encoder.options = pixel_format, options
    packets = encoder.encode(av.VideoFrame.from_ndarray(samples, pixel_format)) + encoder.encode()
    (file := tmp_path / f"a.{codec}").write_bytes(bytes(packets[0]))
    np.testing.assert_array_equal(read_photo(file), PLAIN)


def test_a_hot_pixel_does_not_darken_a_12_bit_image(tmp_path):
    samples = (GREYS / 255 * 4095).round().astype(np.uint16)
    samples[0, 0] = 65535
    Image.fromarray(samples).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(np.asarray(read_photo(tmp_path / "a.tif"))[1:, :, 0], GREYS[1:])


def test_postscript_is_never_interpreted(tmp_path):
    PLAIN.save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(UnreadablePhoto, match="not an image"):
        read_header(tmp_path / "a.jpg")


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_broken_exif_does_not_spoil_a_photo(tmp_path, suffix):
    PLAIN.save(file := tmp_path / f"a.{suffix}", exif=b"Exif\0\0not a directory", dpi=(72, 72))
    assert_reads_as_plain(file)
    assert capture_time(file) is None


@pytest.mark.parametrize("side", [13_300, 60_000])
def test_a_photo_past_the_limit_is_refused_from_its_header(tmp_path, side):
    PLAIN.save(file := tmp_path / "a.jpg")
    size = bytes([0, PLAIN.height, 0, PLAIN.width])
    file.write_bytes(file.read_bytes().replace(size, 2 * side.to_bytes(2, "big"), 1))
    with pytest.raises(UnreadablePhoto, match="over 175 megapixels"):
        read_header(file)


@pytest.mark.parametrize("filler", [b"", b"\0", b"\xff"])
@pytest.mark.parametrize("share", [0, 0.9])
def test_damaged_photos_are_refused(tmp_path, share, filler):
    file = tmp_path / "a.jpg"
    PLAIN.save(file)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)] + filler * 9000)
    with pytest.raises(UnreadablePhoto, match=r"a\.jpg"):
        read_photo(file)
