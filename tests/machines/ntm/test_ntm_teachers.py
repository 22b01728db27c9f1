from dataclasses import replace

import pytest

import dncm
from dncm.registry import find_task


def make_teacher(*later_steps):
    """Return a teacher that skips the input, and then passes each of `later_steps` to `step`."""

    def run_steps(ntm):
        while ntm.symbol is not None:
            ntm.step()
        for step in later_steps:
            ntm.step(**step)

    return run_steps


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (make_teacher(), "returns before the answer is due"),
        (make_teacher({"emit": 0}), "emits before the answer is due"),
        (make_teacher({"read": 2}), "moves a head by 2"),
        (make_teacher({"reed2": 1}), "passes `reed2`"),
        (make_teacher({"read": dncm.Find(0)}), "Turn on the setting `content`"),
        (make_teacher({"weight": -1}), "weight -1"),
        (make_teacher({}, {"emit": 7}), "only the output alphabet"),
        (make_teacher({}, *[{}] * 9999), "reaches the limit"),
        (lambda ntm: ntm.symbl, r"test_ntm_teachers.py, line \d+: AttributeError"),
        (make_teacher({}), "but the specification says"),
    ],
)
def test_invalid_teacher_is_reported_before_run_directory_is_created(teacher, message, tmp_path):
    task = replace(find_task("ntm/copy"), teachers={dncm.NTM: teacher})
    with pytest.raises(dncm.UserError, match=message):
        dncm.train(task, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
