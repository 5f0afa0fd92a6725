"""Sphinx settings: the pages in Markdown, the reference from docstrings, and the examples."""

import shutil
from pathlib import Path

from sphinx_gallery.scrapers import figure_rst

import covgeo

project, release, copyright = "covgeo", covgeo.__version__, "the covgeo developers"
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
html_theme, html_title = "furo", "covgeo"
html_theme_options = {"light_css_variables": {"code-font-size": "72%"}}  # to fit 100 columns
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
default_role = "code"
myst_heading_anchors = 3

autodoc_typehints = "none"  # the docstrings give the shapes too
autosummary_ignore_module_all = False
autosummary_imported_members = True
numpydoc_show_class_members = False


def saved_picture(block, variables, settings):
    """An example saves its picture under its own name, as a script would. Move it to the page."""
    picture = Path(variables["src_file"]).with_suffix(".png")
    target = shutil.move(picture, next(variables["image_path_iterator"]))
    return figure_rst([target], settings["src_dir"])


sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"^(?!.*(office_caltech|ssvep_network))",  # their data are not ours
    "image_scrapers": [saved_picture],
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}
suppress_warnings = ["config.cache"]  # which cannot hold the function above


def is_routing_method(app, what, name, member, skip, options):
    """scikit-learn adds `set_fit_request` and its kin to each estimator, and documents them."""
    return name.endswith("_request") or None


def setup(app):
    app.connect("autodoc-skip-member", is_routing_method)
