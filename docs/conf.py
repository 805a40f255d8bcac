"""Sphinx settings."""

from skboltz import __version__

project = "skboltz"
release = __version__
copyright = "the skboltz developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator,RegressorMixin,Sampler",
}
napoleon_use_ivar = True
# These are scikit-learn's, and link to pages of its manual.
autodoc_default_options["exclude-members"] = (
    ",".join(
        f"set_{method}_request"
        for method in ("fit", "partial_fit", "transform", "inverse_transform", "predict", "score")
    )
    + ",set_output,get_metadata_routing"
)
