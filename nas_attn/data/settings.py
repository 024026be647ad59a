"""The `data` section of a study."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from nas_attn.errors import UserError
from nas_attn.section import Section, as_list

Side = Annotated[int, Field(ge=1, le=8192)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Labels = Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]

FOR_SOME_SOURCES = {
    **dict.fromkeys(("path_column", "label_column", "split_column", "group_column"), "a CSV file"),
    "encoding": "a CSV file or YOLO's text files",
    "root": "a named data set, a CSV file or detection",
    **dict.fromkeys(("format", "classes"), "detection"),
    "layout": "arrays or tensors",
}


class DataSettings(Section):
    source: str = Field(min_length=1, description="A built-in name, a folder, labels.csv, arrays.npz or file.py:name")
    root: str | None = Field(None, description="A copy on disk of a named data set, or the folder of a CSV's images")

    image_size: Side | tuple[Side, Side] | None = Field(None, description="One side, or [height, width]")
    channels: Count | None = Field(None, description="Default: 1 if every image is grey, 3, or an array's own")
    resize: Literal["crop", "stretch", "pad", "letterbox"] | None = Field(
        None, description="Default: crop, or pad for detection"
    )
    crop: float = Field(1.0, ge=0.1, le=1, description="The central fraction of each side that is kept after resizing")

    val_fraction: Fraction | None = Field(None, description="Share held out if there is no validation split")
    test_fraction: Fraction | None = Field(None, description="Share held out if there is no test split")
    seed: int = Field(0, ge=0, description="Fixes the splits and subsets")
    folds: Annotated[int, Field(ge=1, le=100)] | Literal["auto"] = Field("auto", description="Folds of confirmation")
    version: int = Field(2, ge=1, le=2, description="1 reads and splits the source as studies of format 1 did")
    max_train: Count | None = Field(None, description="Use a stratified subset of the training split")
    max_val: Count | None = Field(None, description="Use a stratified subset of the validation split")
    max_test: Count | None = Field(None, description="Use a stratified subset of the test split")

    path_column: str | None = Field(None, description="CSV: the column of image paths")
    label_column: str | None = Field(None, description="CSV: the column of labels")
    split_column: str | None = Field(None, description="CSV: the column that says train, val or test")
    group_column: str | None = Field(None, description="CSV: rows that share this value stay in one split")
    encoding: str | None = Field(None, description="CSV and YOLO: the text encoding, if it is not UTF-8")
    ignore_case: bool | None = Field(None, description="Whether labels such as Cat and cat are one class")
    layout: Literal["NHWC", "NCHW"] | None = Field(None, description="Arrays: the order of axes, if it is ambiguous")
    format: Literal["voc", "coco", "yolo", "kitti"] | None = Field(
        None, description="Detection: if a folder holds several"
    )
    classes: dict[str, Labels] | None = Field(
        None, min_length=1, description="Detection: each class with the labels that it takes"
    )

    @field_validator("classes", mode="before")
    @classmethod
    def _allow_bare_names(cls, classes: Any) -> Any:
        listed = classes if isinstance(classes, dict) else dict.fromkeys(map(str, as_list(classes)))
        return {name: [name] if labels is None else labels for name, labels in listed.items()}

    @model_validator(mode="after")
    def _leave_images_to_train_on(self) -> Self:
        if (self.val_fraction or 0) + (self.test_fraction or 0) >= 1:
            raise UserError("val_fraction and test_fraction leave no images to train on; their sum must be below 1")
        return self

    @property
    def size(self) -> tuple[int, int] | None:
        """`image_size` as (height, width)."""
        return (self.image_size, self.image_size) if isinstance(self.image_size, int) else self.image_size
