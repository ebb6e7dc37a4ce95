"""fedavg_privacy budget, against Opacus."""

import itertools

import pytest
from helpers import run, run_json
from opacus.accountants import RDPAccountant

pytestmark = pytest.mark.filterwarnings("ignore:Optimal order")


def theirs(rate, noise, steps, delta):
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, steps)]
    return accountant.get_epsilon(delta)


def budget(rate, steps, delta, *more):
    options = ["--sample-rate", rate, "--steps", steps, "--delta", delta]
    return ["fedavg_privacy", "budget", *options, *more]


@pytest.mark.parametrize("rate", [1e-5, 0.001, 0.04, 0.3, 0.9, 1])
def test_epsilon_agrees_over_a_grid(rate):
    noises = [0.3, 0.7, 1.5, 6, 80]
    for noise, (steps, delta) in itertools.product(
        noises, [(1, 1e-6), (2250, 1e-5), (10**6, 1e-9)]
    ):
        found = run_json(*budget(rate, steps, delta, "--noise", noise))["epsilon"]
        assert found == pytest.approx(theirs(rate, noise, steps, delta), rel=1e-3), (noise, steps)


@pytest.mark.parametrize("epsilon", [0.2, 3, 50])
def test_the_noise_is_the_least_that_will_do(epsilon):
    noise = float(run(*budget(0.02, 1500, 1e-5, "--epsilon", epsilon)).removeprefix("noise "))
    assert theirs(0.02, noise, 1500, 1e-5) <= epsilon < theirs(0.02, noise * 0.999, 1500, 1e-5)


def test_text_is_rounded_up_and_the_impossible_is_refused():
    assert run(*budget(0.04, 2250, 1e-5, "--noise", 1.5)) in (
        "epsilon 7.32911\n",
        "epsilon 7.32912\n",
    )
    assert float(run(*budget(1, 1, 1e-6, "--noise", 4.5)).split()[1]) >= theirs(1, 4.5, 1, 1e-6)
    assert run(*budget(0.5, 0, 1e-5, "--noise", 1)) == "epsilon 0.00000\n"
    assert "no noise up to" in run(*budget(0.5, 9, 1e-5, "--epsilon", 0.05), status=2)
    assert "give either" in run(*budget(0.5, 9, 1e-5), status=2)
    assert "from 1e-09 to 1" in run(*budget(64, 9, 1e-5, "--noise", 1), status=2)
