"""MTGR's attention as the paper writes it. The fast kernels are tested against this."""

import torch
from torch import Tensor
from torch.nn.functional import silu

from .prefixes import Prefixes


def reference_attention(q_MHE: Tensor, k_NHE: Tensor, v_NHE: Tensor, prefixes: Prefixes) -> Tensor:
    """The mean of `silu(q . k) * v` over the keys that each query reads. H heads of width E."""
    mask_MN = prefixes.mask().to(q_MHE.device)
    weights_HMN = silu(torch.einsum("mhe,nhe->hmn", q_MHE, k_NHE)) * mask_MN
    weights_HMN = weights_HMN / mask_MN.sum(1, keepdim=True).clamp(min=1)
    return torch.einsum("hmn,nhe->mhe", weights_HMN, v_NHE)
