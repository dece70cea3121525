"""The paper's six algorithms, on arrays and tensors. They need nothing else of vtlib.

| Section  | Algorithm                             | Where                   |
|----------|---------------------------------------|-------------------------|
| 2.2      | The LP and the Geo-Ind check          | `lp/`, `geoind.py`      |
| 3.2.1    | Reachable sets                        | `reachable_sets.py`     |
| 3.2      | The Bayesian filter                   | `bayesian_inference.py` |
| 3.3      | The BiLSTM                            | `bilstm/`               |
| 4.2, 4.3 | node2vec, the GCN and the transformer | `next_location/`        |
| 4.4      | The heap filter                       | `heap_filter.py`        |

The public names are listed in `__init__.pyi`. They load on first use, so only the neural networks
import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
