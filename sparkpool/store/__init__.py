"""Paths and URIs, manifests, locking, publishing a folder and reading features."""
