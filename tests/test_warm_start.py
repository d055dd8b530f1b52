import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as PlainRidge
from sklearn.model_selection import GroupKFold, cross_val_predict
from transformers import AutoModelForCausalLM

from effort_router.core.config.recipes import load_config
from effort_router.core.config.training import RouterConfig
from effort_router.core.records import Objective
from effort_router.data_pipeline.sft_rows import Example
from effort_router.envs.loading import load_suite
from effort_router.routers.engine.rows import Branch, Mark, Row
from effort_router.routers.learned.weights import load_base
from effort_router.training import warm_start
from effort_router.training.features import frozen_features
from effort_router.training.sft import untrained_routing
from effort_router.training.warm_start import Ridge, label_readout, utility_readout


def test_ridge_and_its_held_out_predictions_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(warm_start, "PENALTIES", np.array([30.0]))
    rng = np.random.default_rng(0)
    features, tasks = rng.normal(size=(90, 5)) * [1, 10, 0.1, 1, 1] + 3, np.arange(90) // 3
    targets = features @ rng.normal(size=(5, 2)) + rng.normal(size=(90, 2))
    fit, plain = Ridge(features, tasks).fit(targets), PlainRidge(30)
    scaled = features / (features.std(0) + 1e-3 * features.std(0).mean())
    np.testing.assert_allclose(features @ fit.weights.T + fit.offsets, plain.fit(scaled, targets).predict(scaled))
    np.testing.assert_allclose(fit.held_out, cross_val_predict(plain, scaled, targets, groups=tasks, cv=GroupKFold(10)))


@pytest.mark.parametrize("used", [[1], [0, 2], [0, 1, 2]])
def test_the_label_start_predicts_labels_even_where_a_level_is_never_one(used):
    rng = np.random.default_rng(0)
    labels = rng.choice(used, 200)
    features = np.eye(3)[labels] + rng.normal(0, 0.1, (200, 3))
    row = Row((1,), (Mark(1),))
    fit = label_readout(features, [Example(str(at), row, np.eye(3)[[x]], None) for at, x in enumerate(labels)])
    assert ((features @ fit.weights.T + fit.offsets).argmax(1) == labels).all()


@pytest.mark.parametrize(("informative", "gain"), [(True, 0.15), (False, 0)])
def test_reading_on_is_worth_what_it_gains_out_of_sample(base, informative, gain):
    """Half the steps need the dear level, which costs 0.3. Blind, always-dear earns 0.7; knowing, 0.85."""
    config = load_config("demo", [f"router.base={base}", "router.layers=1", "backbone.levels=[low,high]"])
    objective = Objective(1, 1, [0, 0.3], 1, "high")
    routing = untrained_routing(config, load_suite(config), load_base(config.router, 2)[0], objective)
    rng, row = np.random.default_rng(0), Row((1,), (Mark(1), Mark(1, Branch.reading_on((2,)))))
    easy = rng.integers(2, size=400)
    features = rng.normal(size=(400, 2, 100))  # enough noise to learn the training steps by heart
    features[:, 1, :5] += informative * 10 * (easy[:, None] - 0.5)
    features[:, 0, :5] = 0
    examples = [
        Example(str(at), row, np.array([[x, 1, 0, 0, np.nan]] * 2), np.array([[x, 0.7]] * 2))
        for at, x in enumerate(easy)
    ]
    _, gains = utility_readout(features.reshape(800, -1), examples, routing)
    assert np.isnan(gains[1::2]).all() and gains[::2].mean() == pytest.approx(gain, abs=0.04)


@torch.no_grad()
def test_the_pooling_layer_is_a_mean_and_survives_in_a_plain_checkpoint(base, tmp_path):
    model, _ = load_base(RouterConfig(base=str(base), pooling=True), 2)
    rng = np.random.default_rng(0)
    rows = [Row(tuple(rng.integers(500, size=size).tolist()), (Mark(size),)) for size in range(3, 60)]
    features = frozen_features(model, rows, pooling=True, tokens=100, bfloat16=False)
    model.plain().save_pretrained(tmp_path)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager").model
    for row, feature in list(zip(rows, features, strict=True))[::10]:
        output = plain(torch.tensor([row.trunk]), output_attentions=True)
        np.testing.assert_allclose(output.last_hidden_state[0, -1], feature, atol=1e-3)
        np.testing.assert_allclose(output.attentions[-1][0, :, -1], 1 / len(row.trunk), atol=1e-6)
    assert len(plain.layers) == 3 and plain.layers[-1].self_attn.o_proj.weight.any()
