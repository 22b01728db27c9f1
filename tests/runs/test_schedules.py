import numpy as np
import pytest
from helpers import make_spec

from dncm.core.schedules import (
    compute_curriculum_fraction,
    compute_entropy_bonus,
    compute_gradient_deviation,
    compute_learning_rate_factor,
    compute_noise_factor,
    draw_sizes,
    list_attempts,
)
from dncm.core.training_settings import TrainingSettings


def test_curriculum_mix_matches_kurach_distribution():
    settings = TrainingSettings(sizes=range(1, 21), curriculum_mix=True, batch_size=1000)
    sizes = np.concatenate(
        [draw_sizes(settings, range(1), np.random.default_rng(seed)) for seed in range(20)]
    )
    uniform_up_to = sum(0.5 ** (e + 1) / (5 + e) for e in range(15))
    assert np.mean(sizes == 1) == pytest.approx(0.1 / 20 + 0.25 * uniform_up_to, abs=0.005)
    assert np.mean(sizes == 5) == pytest.approx(0.1 / 20 + 0.25 * uniform_up_to + 0.65 / 2, abs=0.01)


def make_settings(**options):
    return make_spec("ntm/copy", **options).settings


@pytest.mark.parametrize(
    ("steps", "expected_ends"), [(0, [0]), (3999, [3999]), (4000, [2000, 4000]), (9050, [2000, 4000, 9050])]
)
def test_attempts_partition_step_budget(steps, expected_ends):
    assert [attempt.stop for attempt in list_attempts(make_settings(steps=steps))] == expected_ends
    assert list_attempts(make_settings(steps=steps, restart_after=0)) == [range(steps)]


def test_schedules_restart_with_each_attempt():
    restarted = make_settings(steps=8000)
    single = make_settings(steps=4000, restart_after=0)
    for schedule in (compute_learning_rate_factor, compute_noise_factor, compute_curriculum_fraction):
        assert [schedule(restarted, 4000 + step) for step in range(0, 4000, 37)] == [
            schedule(single, step) for step in range(0, 4000, 37)
        ]


@pytest.mark.parametrize(
    ("schedule", "options", "expected"),
    [
        (compute_learning_rate_factor, {"decay": 0.2}, {0: 1, 800: 1, 900: 0.5, 1000: 0}),
        (compute_learning_rate_factor, {"decay": 0}, {0: 1, 999: 1}),
        (compute_noise_factor, {"noise_ramp": 0.4}, {0: 0, 100: 0.25, 400: 1, 999: 1}),
        (compute_entropy_bonus, {"entropy_bonus": 3}, {0: 3, 500: 0.3, 1000: 0.03}),
        (compute_gradient_deviation, {"gradient_noise": 4}, {0: 2, 999: 0.2992}),
    ],
)
def test_schedule_values(schedule, options, expected):
    settings = make_settings(steps=1000, **options)
    assert {step: schedule(settings, step) for step in expected} == pytest.approx(expected, abs=1e-4)
