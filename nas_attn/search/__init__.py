"""What to train next.

Called as `nas_attn.search(study, out=None, overrides=None, progress=True)`, it runs a study and returns it.
"""
