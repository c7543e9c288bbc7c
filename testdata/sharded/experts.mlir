module @jit_experts attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["i"=2, "j"=2]> {stablehlo.mesh = {axes = [{name = "i", size = 2 : i64}, {name = "j", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}, %arg1: tensor<4x8x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"i", "j"}, {}, {}]>}, %arg2: tensor<4x64x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"i", "j"}, {}, {}]>}, %arg3: tensor<4x8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"i", "j"}, {}, {}]>}) -> (tensor<4x8x8xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.dot_general %arg0, %arg3, contracting_dims = [0] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4xf32>, tensor<4x8x8xf32>) -> tensor<4x4x8xf32>
    %1 = stablehlo.transpose %0, dims = [1, 0, 2] : (tensor<4x4x8xf32>) -> tensor<4x4x8xf32>
    %values, %indices = chlo.top_k(%1, k = 4) : tensor<4x4x8xf32> -> (tensor<4x4x4xf32>, tensor<4x4x4xi32>)
    %2 = call @_one_hot(%indices) : (tensor<4x4x4xi32>) -> tensor<4x4x4x8xf32>
    %3 = stablehlo.dot_general %arg3, %2, batching_dims = [0] x [0], contracting_dims = [1] x [3], precision = [DEFAULT, DEFAULT] : (tensor<4x8x8xf32>, tensor<4x4x4x8xf32>) -> tensor<4x8x4x4xf32>
    %4 = stablehlo.transpose %3, dims = [2, 0, 3, 1] : (tensor<4x8x4x4xf32>) -> tensor<4x4x4x8xf32>
    %5 = stablehlo.dot_general %4, %arg1, batching_dims = [0] x [0], contracting_dims = [3] x [1], precision = [DEFAULT, DEFAULT] : (tensor<4x4x4x8xf32>, tensor<4x8x64xf32>) -> tensor<4x4x4x64xf32>
    %cst = stablehlo.constant dense<4.000000e+00> : tensor<f32>
    %6 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<4x4x4x64xf32>
    %7 = stablehlo.divide %5, %6 : tensor<4x4x4x64xf32>
    %8 = stablehlo.tanh %7 : tensor<4x4x4x64xf32>
    %9 = stablehlo.broadcast_in_dim %values, dims = [0, 1, 2] : (tensor<4x4x4xf32>) -> tensor<4x4x4x1xf32>
    %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1, 2, 3] : (tensor<4x4x4x1xf32>) -> tensor<4x4x4x8xf32>
    %11 = stablehlo.multiply %2, %10 : tensor<4x4x4x8xf32>
    %12 = stablehlo.dot_general %8, %arg2, batching_dims = [0] x [0], contracting_dims = [3] x [1], precision = [DEFAULT, DEFAULT] : (tensor<4x4x4x64xf32>, tensor<4x64x8xf32>) -> tensor<4x4x4x8xf32>
    %13 = stablehlo.dot_general %11, %12, batching_dims = [0] x [1], contracting_dims = [2, 1] x [2, 0], precision = [DEFAULT, DEFAULT] : (tensor<4x4x4x8xf32>, tensor<4x4x4x8xf32>) -> tensor<4x8x8xf32>
    %cst_0 = stablehlo.constant dense<3.200000e+01> : tensor<f32>
    %14 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<4x8x8xf32>
    %15 = stablehlo.divide %13, %14 : tensor<4x8x8xf32>
    return %15 : tensor<4x8x8xf32>
  }
  func.func private @_one_hot(%arg0: tensor<4x4x4xi32>) -> tensor<4x4x4x8xf32> {
    %0 = stablehlo.broadcast_in_dim %arg0, dims = [0, 1, 2] : (tensor<4x4x4xi32>) -> tensor<4x4x4x1xi32>
    %1 = stablehlo.iota dim = 3 : tensor<1x1x1x8xi32>
    %2 = stablehlo.broadcast_in_dim %0, dims = [0, 1, 2, 3] : (tensor<4x4x4x1xi32>) -> tensor<4x4x4x8xi32>
    %3 = stablehlo.broadcast_in_dim %1, dims = [0, 1, 2, 3] : (tensor<1x1x1x8xi32>) -> tensor<4x4x4x8xi32>
    %4 = stablehlo.compare EQ, %2, %3, SIGNED : (tensor<4x4x4x8xi32>, tensor<4x4x4x8xi32>) -> tensor<4x4x4x8xi1>
    %5 = stablehlo.convert %4 : (tensor<4x4x4x8xi1>) -> tensor<4x4x4x8xf32>
    return %5 : tensor<4x4x4x8xf32>
  }
}
