module @jit_explicit attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["i"=2, "j"=2]> {stablehlo.mesh = {axes = [{name = "i", size = 2 : i64}, {name = "j", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<4x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"i"}, {"j"}]>}, %arg1: tensor<6x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"j"}, {}]>}) -> (tensor<4x8xf32> {jax.result_info = "result", sdy.sharding = #sdy.sharding<@mesh, [{"j"}, {"i"}]>}) {
    %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<4x6xf32>, tensor<6x8xf32>) -> tensor<4x8xf32>
    %1 = sdy.sharding_constraint %0 <@mesh, [{"i"}, {"j"}]> : tensor<4x8xf32>
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %2 = stablehlo.reduce(%1 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<4x8xf32>, tensor<f32>) -> tensor<4xf32>
    %3 = sdy.sharding_constraint %2 <@mesh, [{"i"}]> : tensor<4xf32>
    %cst_0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %4 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<4xf32>
    %5 = sdy.sharding_constraint %4 <@mesh, [{"i"}]> : tensor<4xf32>
    %6 = stablehlo.maximum %5, %3 : tensor<4xf32>
    %7 = sdy.sharding_constraint %6 <@mesh, [{"i"}]> : tensor<4xf32>
    %8 = stablehlo.broadcast_in_dim %7, dims = [0] : (tensor<4xf32>) -> tensor<4x1xf32>
    %9 = sdy.sharding_constraint %8 <@mesh, [{"i"}, {}]> : tensor<4x1xf32>
    %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<4x1xf32>) -> tensor<4x8xf32>
    %11 = sdy.sharding_constraint %10 <@mesh, [{"i"}, {"j"}]> : tensor<4x8xf32>
    %12 = stablehlo.subtract %1, %11 : tensor<4x8xf32>
    %13 = sdy.sharding_constraint %12 <@mesh, [{"i"}, {"j"}]> : tensor<4x8xf32>
    %14 = stablehlo.exponential %13 : tensor<4x8xf32>
    %15 = sdy.sharding_constraint %14 <@mesh, [{"i"}, {"j"}]> : tensor<4x8xf32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %16 = stablehlo.reduce(%15 init: %cst_1) applies stablehlo.add across dimensions = [1] : (tensor<4x8xf32>, tensor<f32>) -> tensor<4xf32>
    %17 = sdy.sharding_constraint %16 <@mesh, [{"i"}]> : tensor<4xf32>
    %18 = stablehlo.broadcast_in_dim %17, dims = [0] : (tensor<4xf32>) -> tensor<4x1xf32>
    %19 = sdy.sharding_constraint %18 <@mesh, [{"i"}, {}]> : tensor<4x1xf32>
    %20 = stablehlo.broadcast_in_dim %19, dims = [0, 1] : (tensor<4x1xf32>) -> tensor<4x8xf32>
    %21 = sdy.sharding_constraint %20 <@mesh, [{"i"}, {"j"}]> : tensor<4x8xf32>
    %22 = stablehlo.divide %15, %21 : tensor<4x8xf32>
    %23 = sdy.sharding_constraint %22 <@mesh, [{"i"}, {"j"}]> : tensor<4x8xf32>
    %24 = sdy.sharding_constraint %23 <@mesh, [{"j"}, {"i"}]> : tensor<4x8xf32>
    return %24 : tensor<4x8xf32>
  }
}
