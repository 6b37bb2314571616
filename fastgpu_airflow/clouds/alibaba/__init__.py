"""Alibaba Cloud's Elastic Compute Service."""
