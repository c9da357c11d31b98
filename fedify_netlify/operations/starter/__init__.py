"""Writes a small working project."""

from fedify_netlify.operations.starter.contents import StarterError
from fedify_netlify.operations.starter.installing import is_installed_locally
from fedify_netlify.operations.starter.writing import Starter, write_starter

__all__ = ["Starter", "StarterError", "is_installed_locally", "write_starter"]
