"""Hugging Face models. This file and private.py do not import transformers, and the others do."""


def register() -> None:
    import transformers
    from packaging.version import Version

    if Version(transformers.__version__).release < (5, 4):
        raise ImportError(
            "attnops.register_transformers needs transformers 5.4 or later, "
            f"got {transformers.__version__}"
        )
    from attnops._transformers import attention, cache, mask, models, private

    private.wrap_mask_preparation(transformers.masking_utils, cache.split_beside)
    transformers.AttentionInterface.register("attnops", attention.attend)
    transformers.AttentionMaskInterface.register("attnops", mask.make_mask)
    models.warn_of_models_that_bypass()


def __getattr__(name: str) -> object:
    """A pickle of release 0.1.0 or 0.2.0 looks for the attention function here."""
    if name != "attend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from attnops._transformers.attention import attend

    return attend
