"""Images with boxes.

A split's labels are float32 N×M×6: left, top, right and bottom in the stored image's pixels, the class, and the kind
of box. Rows of class -1 pad each image to M.
"""

PADDING = -1
ORDINARY, DIFFICULT, CROWD = range(3)
