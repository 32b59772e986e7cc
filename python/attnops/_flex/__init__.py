"""Programmable attention. docs/reference/flex.md describes it."""
