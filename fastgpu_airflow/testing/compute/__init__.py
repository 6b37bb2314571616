"""ECS, VPC and the instance metadata service."""
