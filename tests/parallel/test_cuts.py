import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.timing import Stopwatch, Timeline
from nerfcore.methods.splat.grendel.cuts import Balancer, SplatSample, band_count, bands_of

from support.splats import random_splats, tilted_camera


@given(
    st.lists(st.integers(1, 1200), min_size=1, max_size=5), st.integers(1, 9), st.integers(0, 99)
)
def test_every_row_goes_to_exactly_one_rank(heights, ranks, seed):
    cameras, balancer = [tilted_camera(50, height) for height in heights], Balancer(ranks)
    for view, camera in list(enumerate(cameras))[: seed % 4]:
        balancer.learn(
            [view], [camera], np.random.default_rng(seed).random(band_count(camera)) ** 8
        )
    pieces = balancer.cut(range(len(cameras)), cameras)
    assert pieces == sorted(pieces, key=lambda piece: piece[:2])
    for slot, height in enumerate(heights):
        assert [row for p in pieces if p.slot == slot for row in p.rows] == list(range(height))


def test_whole_views_go_to_each_rank_where_they_can():
    pieces = Balancer(3).cut([0, 1, 2], [tilted_camera(50, height) for height in (480, 488, 480)])
    assert [(piece.rank, piece.slot) for piece in pieces] == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("height", [90, 480, 2000])
@pytest.mark.parametrize("ranks", [2, 4])
def test_balancing_evens_out_a_crowded_image(height, ranks):
    """With a made-up time for each row, which the balancer sees only as each piece's sum."""
    camera, balancer = tilted_camera(height, height), Balancer(ranks)
    splats = random_splats(20_000, spread=0.45, log_scale=-4)
    splats[:, :3] += splats.new_tensor(camera.rotation[1])
    screen = CpuKernels(1).project(splats, camera, 0)
    centers = screen[screen[:, 5] > 0, 1].clamp(0, height - 1).long()
    row_seconds = centers.bincount(minlength=height).numpy() + 2000 / height

    def slowest_over_mean():
        seconds, spent = np.zeros(band_count(camera)), []
        for piece in balancer.cut([0], [camera]):
            spent.append(row_seconds[piece.rows].sum())
            shares = SplatSample.of(screen).band_shares(camera, piece.rows)
            seconds[bands_of(piece.rows, camera)] = spent[-1] * shares
        balancer.learn([0], [camera], seconds)
        return max(spent) / (sum(spent) / ranks)

    even, *_, balanced = (slowest_over_mean() for _ in range(5))
    assert even > 1.6
    assert balanced < 1.15


def test_time_in_a_collective_is_kept_out_of_the_lap_around_it(monkeypatch):
    moments = iter([0, 1, 4, 6])
    monkeypatch.setattr(Timeline, "mark", lambda _: next(moments))
    clock = Stopwatch()
    with clock.aside("communication"):
        pass
    clock.lap("exchange")
    assert clock.take_asides() == [3]
    clock.move("communication", "waiting", 2)
    assert clock.phases == {"communication": 1, "waiting": 2, "exchange": 3}
