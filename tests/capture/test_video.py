import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from support.captures import ingested, save_video, shots

SHARP = [2, 5, 11, 12]  # one in each window of four


def clip():
    return [
        pixels if number in SHARP else gaussian_filter(pixels, (1.5, 1.5, 0))
        for number, (_, pixels) in enumerate(shots()[:16])
    ]


def test_the_sharpest_frame_of_each_window_is_kept_and_written_once(tmp_path):
    save_video(clip(), tmp_path / "capture/a.mp4")
    photos = ingested(tmp_path / "capture", max_frames=4).photos
    assert [photo.name for photo in photos] == [f"a.mp4/{number:06d}.png" for number in SHARP]
    assert [photo.seconds for photo in photos] == pytest.approx(np.divide(SHARP, 30))
    files = {path: path.stat().st_mtime_ns for path in tmp_path.glob("scene/frames/a.mp4/*.png")}
    assert len(files) == 4

    save_video([255 - pixels for pixels in clip()], tmp_path / "capture/day 2/b.MOV")
    both = ingested(tmp_path / "capture", max_frames=4).photos
    assert both[:4] == photos
    assert len({photo.device for photo in both}) == 2
    assert {path: path.stat().st_mtime_ns for path in files} == files


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (180, False), (-90, False), (0, True)]
)
def test_frames_are_rotated_as_a_player_shows_them(tmp_path, degrees, mirrored):
    stored = [
        np.rot90(pixels[:, ::-1] if mirrored else pixels, -degrees // 90) for pixels in clip()
    ]
    save_video(stored, tmp_path / "a.mp4", degrees, mirrored)
    first = ingested(tmp_path / "a.mp4", max_frames=4).photos[0]
    with Image.open(tmp_path / "scene/frames" / first.name) as frame:
        assert abs(np.int16(frame) - clip()[SHARP[0]]).mean() < 8
