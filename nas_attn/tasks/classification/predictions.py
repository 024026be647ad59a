"""A classifier's guess for each test image, and the tables that follow from those."""

from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, NonNegativeInt, model_validator

from nas_attn.tasks.info import Share

if TYPE_CHECKING:
    import pandas as pd

_MOST_CLASSES_IN_A_MATRIX = 2000


class Predictions(BaseModel):
    labels: list[NonNegativeInt]
    guesses: list[NonNegativeInt]
    confidences: list[Share]
    auroc: list[Share | None]
    """For each class."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not len(self.labels) == len(self.guesses) == len(self.confidences) > 0:
            raise ValueError("the columns differ in length")
        if max(*self.labels, *self.guesses) >= len(self.auroc):
            raise ValueError("a class is out of range")
        return self

    def tables(self, classes: list[str]) -> dict[str, "pd.DataFrame"]:
        import numpy as np  # only now, because every command imports the tasks
        import pandas as pd

        if len(classes) != len(self.auroc):
            return {}
        count, names, labels, guesses = len(classes), np.array(classes), np.array(self.labels), np.array(self.guesses)
        images, guessed, hits = (
            pd.Series(np.bincount(each, minlength=count)) for each in (labels, guesses, labels[labels == guesses])
        )
        rates = {"precision": hits / guessed, "recall": hits / images, "f1": 2 * hits / (images + guessed)}
        by_class = {"class": classes, "images": images} | {name: (100 * each).round(2) for name, each in rates.items()}
        by_image = {"image": range(len(labels)), "label": names[labels], "guess": names[guesses]}
        tables = {
            "classes": pd.DataFrame(by_class | {"auroc": pd.Series(self.auroc, dtype=float)}),
            "predictions": pd.DataFrame(by_image | {"confidence": self.confidences}),
        }
        if count <= _MOST_CLASSES_IN_A_MATRIX:
            matrix = np.bincount(labels * count + guesses, minlength=count**2).reshape(count, count)
            tables["confusion"] = pd.DataFrame(matrix, columns=classes)
            tables["confusion"].insert(0, "label \\ guess", classes, allow_duplicates=True)
        return tables
