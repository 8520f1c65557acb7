"""Measurements behind docs/benchmarks.md. Run one from the checkout: python -m scripts.benchmarks.NAME"""
