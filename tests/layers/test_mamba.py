import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from transformers import FalconMambaConfig, FalconMambaModel, MambaConfig, MambaModel

from tibet_d2.layers.mamba import Mamba, SelectiveSSM


@pytest.mark.parametrize(
    ("norm", "model", "config"),
    [(False, MambaModel, MambaConfig), (True, FalconMambaModel, FalconMambaConfig)],
)
def test_equals_transformers_mamba_in_value_and_gradient(norm, model, config):
    ours = Mamba(24, state=8, norm=norm)
    theirs = model(config(hidden_size=24, state_size=8, num_hidden_layers=1)).layers[0].mixer.eval()
    theirs.load_state_dict(ours.state_dict(), strict=not norm)  # its norms have idle weights
    x = torch.randn(2, 45, 24)
    outputs = [ours(x), theirs(x)]
    assert_close(*outputs)
    for y in outputs:
        y.square().sum().backward()
    for name, parameter in ours.named_parameters():
        assert_close(parameter.grad, theirs.get_parameter(name).grad, rtol=1e-3, atol=1e-5)


def test_a_normalised_scan_grows_only_as_its_input_does():
    ssm, x = SelectiveSSM(32, 8, norm=True), torch.randn(1, 500, 32)
    assert_close(ssm(100 * x) / 100, ssm(x), atol=1e-2, rtol=1e-2)


def test_starts_from_mambas_own_initialisation():
    mamba = Mamba(64, state=4)
    steps = F.softplus(mamba.dt_proj.bias)
    assert 0.999e-3 < steps.min() < 2e-3 and 0.05 < steps.max() < 0.1001
    assert_close(mamba.A_log.exp(), torch.tensor([1.0, 2, 3, 4]).expand(128, 4))
    assert (mamba.D == 1).all()
