from dataclasses import replace

import numpy as np
import torch

from rankline.features.layout import Task
from rankline.models.config import ModelConfig
from rankline.models.products import with_products
from tests.models.synthetic import make_samples, make_spec, train_on


def test_probabilities_multiply_along_a_chain_even_at_extreme_logits():
    logits = 40 * torch.randn(200, 3, generator=torch.Generator().manual_seed(0)).double()
    tasks = [Task("paid", factor=2), Task("click"), Task("order", factor=1)]
    paid, click, order = logits.sigmoid().T
    expected = torch.stack([paid * order * click, click, order * click], 1)
    torch.testing.assert_close(with_products(logits, tasks).sigmoid(), expected, atol=0, rtol=1e-9)


def test_a_product_is_calibrated_and_never_above_its_given_label(tmp_path):
    order = {"column": "ordered", "given": "click", "product": True}
    spec = make_spec({"click": {"column": "clicked"}, "order": order})
    samples = make_samples(spec.layout, 2000)
    samples = replace(samples, labels=np.minimum(samples.labels, samples.labels[:, :1]))
    model = train_on(samples, ModelConfig(name="dnn", size="tiny"), tmp_path, spec=spec)
    scores = model.score(samples)
    assert (scores[:, 1] <= scores[:, 0]).all()
    np.testing.assert_allclose(scores.mean(0), np.nanmean(samples.labels, 0), rtol=0.1)
