"""Measuring a device's costs and rates."""
