"""A pickle of release 0.1.0 or 0.2.0 looks for the mask function here."""

from attnops._transformers.mask import make_mask as make_mask
