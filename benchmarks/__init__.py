"""Times servers of ComfyUI's protocol from outside, through HTTP and the WebSocket."""
