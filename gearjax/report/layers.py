"""Each network's table of layers, shapes and parameters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from gearjax.models.layer_table import Layer
from gearjax.report import tables
from gearjax.runs.stored import StoredModel


def sheets(models: Sequence[StoredModel]) -> Iterator[tables.Sheet]:
    """Variants with the same network share a table. Each is shown as on its first fold."""
    firsts: dict[str, StoredModel] = {}
    for model in models:
        firsts.setdefault(model.entry.variant, model)
    networks = defaultdict(list)
    for variant, model in firsts.items():
        if layers := model.card.layers:
            networks[layers].append(variant)

    made, numbers = [], []
    for layers, variants in networks.items():
        rows = pd.DataFrame(layers)
        rows["shape"] = [" \N{MULTIPLICATION SIGN} ".join(map(str, x)) for x in rows["shape"]]
        names = pd.DataFrame({"Layer": rows["name"], "Kind": rows["kind"]})
        texts = {"Output": rows["shape"], "Parameters": tables.text(rows["parameters"], ",d")}
        caption = (
            f"The network of {', '.join(variants)}: {rows['parameters'].sum():,} parameters. "
            "Outputs are for one window, with the channels last."
        )
        made.append(tables.table(caption, names, pd.DataFrame(texts)))
        numbers += [
            rows.assign(variant=variant)[["variant", *Layer._fields]] for variant in variants
        ]
    if made:
        yield tables.Sheet("layers", "Layers", made, pd.concat(numbers))
