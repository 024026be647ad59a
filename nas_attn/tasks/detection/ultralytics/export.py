"""What an Ultralytics detector adds to its export: `model.yolo()`, and the lines that use it."""

from collections.abc import Sequence

from nas_attn.codegen.own_code import Script
from nas_attn.codegen.slicing import literal
from nas_attn.data.settings import DataSettings
from nas_attn.tasks.detection.readers.merging import comparable
from nas_attn.tasks.detection.readers.prepare import numbered_classes
from nas_attn.tasks.detection.ultralytics.way_back import as_yolo, keep_attention_in_training

_CODE = '''\
def yolo(checkpoint: str | Path | None = None) -> Any:
    """An `ultralytics.YOLO` with the attention: of the exported weights, or of a .pt file that it has saved since."""
    names = {names}
    return {as_yolo}(build(), names, max(SHAPE[1:]), checkpoint)


{keep}(lambda: build(None))'''

WAY_BACK_README = """\
## Back to Ultralytics

```python
import model

yolo = model.yolo()  # an ultralytics.YOLO, with the attention
yolo.val(data="data.yaml")
yolo.predict("photo.jpg")
yolo.train(data="data.yaml", epochs=100)
yolo.export(format="onnx")

again = model.yolo(yolo.trainer.best)  # the checkpoint that training saved
```

Its classes are numbered as in the study's `data.yaml`, if that lists them all. A checkpoint refers to the classes in
`model.py`, so keep that file where `import model` finds it. Imported before `ultralytics`, it keeps that library
offline, with settings of its own. Ultralytics is under the AGPL-3.0 licence.

"""


def way_back_code(classes: Sequence[str], data: DataSettings, script: Script) -> str:
    """Label files number the classes as their data set does, where a study sorts them by name."""
    listed, ours = numbered_classes(data), {comparable(name): number for number, name in enumerate(classes)}
    if not set(ours) <= set(map(comparable, listed)):
        listed = list(classes)
    names = [(name, ours.get(comparable(name))) for name in listed]
    return _CODE.format(
        names=literal(names), as_yolo=script.take(as_yolo), keep=script.take(keep_attention_in_training)
    )
