"""The pictures of programs draw the tables' figures."""

import io

import pytest

import shardwire as sw
from tests.support.upb import EXAMPLES

STEP = EXAMPLES / "xla/gpu_step/after"


@pytest.mark.parametrize("count", [1, 30])
def test_the_bars_add_up_to_the_summary(count):
    inventory = sw.scan({f"run $\\{number}$": STEP for number in range(count)})
    for figure, column in ((inventory.plot_memory(), "total_bytes"), (inventory.plot_traffic(), "sent_bytes")):
        drawn = sum(bar.get_width() for bar in figure.axes[0].patches) * 2**20
        assert drawn == pytest.approx(inventory.summary()[column].sum())
        figure.savefig(io.BytesIO())
    figure = inventory.plot_summary()
    points = [tuple(each.get_offsets()[0]) for each in figure.axes[0].collections]
    assert points == inventory.summary().select("total_bytes", "sent_bytes").rows()
    figure.savefig(io.BytesIO())


def test_the_schedule_reaches_the_peak():
    inventory = sw.scan(STEP)
    assert (
        inventory.plot_memory().axes[2].patches[0].get_data().values.max() * 2**20
        == inventory.summary()["peak_bytes"][0]
    )
