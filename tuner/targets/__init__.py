"""The places where a kernel can be timed."""
