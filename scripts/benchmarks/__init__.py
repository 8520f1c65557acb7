"""Measurements behind docs/benchmarks/. Run one from the checkout: python -m scripts.benchmarks.NAME"""
