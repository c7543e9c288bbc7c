func.func @main() -> tensor<2xi32> {
  %w = sdy.constant dense_resource<w> : tensor<2xi32> loc(unknown)
  return %w : tensor<2xi32>
}
{-# dialect_resources: { builtin: { w: "0x400000000700000009000000" } } #-}
