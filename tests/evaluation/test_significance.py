"""The weighted paired t-test and the Holm correction."""

import numpy as np
import pytest
from scipy import stats

from tagrec_cli.evaluation.significance import (
    apply_holm_correction,
    compare_with_best,
    run_paired_test,
)


@pytest.mark.parametrize("user_count", [2, 5, 300])
def test_equal_weights_give_the_ordinary_paired_t_test(user_count):
    first, second = np.random.default_rng(user_count).random((2, user_count))
    expected = stats.ttest_rel(first, second).pvalue
    assert run_paired_test(first, second).p_value == pytest.approx(expected)
    assert run_paired_test(first, second, np.full(user_count, 7.0)).p_value == pytest.approx(
        expected
    )


def test_a_weighted_test_matches_a_worked_example():
    # The valid users have the weighted differences 1, 2 and 3, so t = 2 * sqrt(3), with 2 degrees
    # of freedom.
    first = np.array([1, 1, 1, np.nan, 9])
    weights = np.array([1.0, 2, 3, 4, 0])
    result = run_paired_test(first, np.zeros(5), weights)
    assert result.difference == 1
    assert result.user_count == 3
    assert result.p_value == pytest.approx(1 - np.sqrt(12 / 14))


def test_weights_can_reverse_the_sign_of_the_difference():
    first = np.tile([1.0, -0.5], 100)
    unweighted = run_paired_test(first, np.zeros(200))
    weighted = run_paired_test(first, np.zeros(200), np.tile([1.0, 10], 100))
    assert unweighted.difference > 0 > weighted.difference
    assert max(unweighted.p_value, weighted.p_value) < 0.001


def test_heavy_tailed_weights_do_not_inflate_the_false_positive_rate():
    rng = np.random.default_rng(0)
    p_values = [
        run_paired_test(*rng.random((2, 200)), rng.lognormal(sigma=2, size=200)).p_value
        for _ in range(2000)
    ]
    assert 0.005 < np.mean(np.array(p_values) < 0.05) < 0.06


@pytest.mark.filterwarnings("error")
def test_degenerate_samples_give_defined_results_without_warnings():
    ones = np.ones(4)
    assert run_paired_test(ones, ones).p_value == 1
    assert run_paired_test(ones * (0.1 + 0.2), ones * 0.3).p_value == 1
    assert run_paired_test(ones, ones * 2).p_value == 0
    assert np.isnan(run_paired_test(ones[:1], ones[:1] * 2).p_value)
    assert run_paired_test(ones * np.nan, ones).user_count == 0


def test_the_holm_correction_matches_a_worked_example():
    actual = apply_holm_correction([0.01, np.nan, 0.04, 0.03, 0.005])
    np.testing.assert_allclose(actual, [0.03, np.nan, 0.06, 0.06, 0.02])
    assert apply_holm_correction([0.6, 0.9]).tolist() == [1, 1]
    assert len(apply_holm_correction([])) == 0


def test_each_model_is_compared_with_the_best():
    values = np.random.default_rng(1).random((3, 50)) + np.array([[0], [1], [0.5]])
    results = compare_with_best(values, np.ones(50), 1)
    assert list(results) == [0, 2]
    comparison, adjusted_p_value = results[0]
    assert comparison.difference == pytest.approx(values[0].mean() - values[1].mean())
    assert adjusted_p_value / stats.ttest_rel(values[0], values[1]).pvalue == pytest.approx(3)


def test_selecting_the_best_of_equal_models_does_not_inflate_the_family_wise_error_rate():
    min_p_values = []
    for values in np.random.default_rng(2).normal(size=(600, 6, 40)):
        results = compare_with_best(values, np.ones(40), values.mean(axis=1).argmax())
        min_p_values.append(min(p_value for _, p_value in results.values()))
    assert 0.01 < np.mean(np.array(min_p_values) < 0.05) < 0.06
