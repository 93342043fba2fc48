"""Rewrites for transformers: functions that an exporter spelled out, attention masks, and attention itself."""
