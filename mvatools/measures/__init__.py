"""Agreement between label maps, images and warps."""
