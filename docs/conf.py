"""Sphinx's settings for the manual. `scripts/docs` builds it."""

import hpcmfp

project = "hpcmfp"
release = hpcmfp.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3  # the same anchors as GitHub makes, so links work in both places
default_role = "literal"  # `name` in a docstring is code
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings say what each argument is
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"hpcmfp {release}"
html_show_copyright = False
html_copy_source = False
