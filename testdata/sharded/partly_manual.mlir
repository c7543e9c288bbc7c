module @jit_partly_manual attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["i"=2, "j"=2]> {stablehlo.mesh = {axes = [{name = "i", size = 2 : i64}, {name = "j", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<4x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"i"}, {}]>}, %arg1: tensor<6x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"j"}]>}) -> (tensor<4x6xf32> {jax.result_info = "result"}) {
    %0 = sdy.manual_computation(%arg0, %arg1) in_shardings=[<@mesh, [{"i", ?}, {?}]>, <@mesh, [{?}, {?}]>] out_shardings=[<@mesh, [{"i", ?}, {?}]>] manual_axes={"i"} (%arg2: tensor<2x6xf32>, %arg3: tensor<6x8xf32>) {
      %2 = stablehlo.dot_general %arg2, %arg3, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x6xf32>, tensor<6x8xf32>) -> tensor<2x8xf32>
      %3 = sdy.sharding_constraint %2 <@mesh, [{?}, {?}]> : tensor<2x8xf32>
      %4 = stablehlo.tanh %3 : tensor<2x8xf32>
      %5 = sdy.sharding_constraint %4 <@mesh, [{?}, {?}]> : tensor<2x8xf32>
      %6 = sdy.manual_computation() in_shardings=[] out_shardings=[<@mesh, []>] manual_axes={"j"} () {
        %c = stablehlo.constant dense<2> : tensor<ui32>
        %c_0 = stablehlo.constant dense<2> : tensor<ui32>
        %24 = stablehlo.partition_id : tensor<ui32>
        %25 = stablehlo.divide %24, %c : tensor<ui32>
        %26 = stablehlo.remainder %25, %c_0 : tensor<ui32>
        %27 = stablehlo.convert %26 : (tensor<ui32>) -> tensor<i32>
        sdy.return %27 : tensor<i32>
      } : () -> tensor<i32>
      %7 = sdy.sharding_constraint %6 <@mesh, []> : tensor<i32>
      %8 = stablehlo.convert %7 : (tensor<i32>) -> tensor<f32>
      %9 = sdy.sharding_constraint %8 <@mesh, []> : tensor<f32>
      %10 = stablehlo.broadcast_in_dim %9, dims = [] : (tensor<f32>) -> tensor<2x8xf32>
      %11 = sdy.sharding_constraint %10 <@mesh, [{?}, {?}]> : tensor<2x8xf32>
      %12 = stablehlo.add %5, %11 : tensor<2x8xf32>
      %13 = sdy.sharding_constraint %12 <@mesh, [{?}, {?}]> : tensor<2x8xf32>
      %14 = "stablehlo.collective_permute"(%13) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, source_target_pairs = dense<[[0, 2], [2, 0], [1, 3], [3, 1]]> : tensor<4x2xi64>}> : (tensor<2x8xf32>) -> tensor<2x8xf32>
      %15 = sdy.sharding_constraint %14 <@mesh, [{?}, {?}]> : tensor<2x8xf32>
      %16 = stablehlo.transpose %arg3, dims = [1, 0] : (tensor<6x8xf32>) -> tensor<8x6xf32>
      %17 = sdy.sharding_constraint %16 <@mesh, [{?}, {?}]> : tensor<8x6xf32>
      %18 = stablehlo.dot_general %15, %17, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x8xf32>, tensor<8x6xf32>) -> tensor<2x6xf32>
      %19 = sdy.sharding_constraint %18 <@mesh, [{?}, {?}]> : tensor<2x6xf32>
      %20 = sdy.manual_computation(%19) in_shardings=[<@mesh, [{?}, {"j", ?}]>] out_shardings=[<@mesh, [{?}, {"j", ?}]>] manual_axes={"j"} (%arg4: tensor<2x3xf32>) {
        %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %24 = stablehlo.reduce(%arg4 init: %cst) applies stablehlo.maximum across dimensions = [0, 1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<f32>
        %25 = stablehlo.broadcast_in_dim %24, dims = [] : (tensor<f32>) -> tensor<2x3xf32>
        %26 = stablehlo.subtract %arg4, %25 : tensor<2x3xf32>
        sdy.return %26 : tensor<2x3xf32>
      } : (tensor<2x6xf32>) -> tensor<2x6xf32>
      %21 = sdy.sharding_constraint %20 <@mesh, [{?}, {?}]> : tensor<2x6xf32>
      %22 = func.call @cumsum(%21) : (tensor<2x6xf32>) -> tensor<2x6xf32>
      %23 = sdy.sharding_constraint %22 <@mesh, [{?}, {?}]> : tensor<2x6xf32>
      sdy.return %23 : tensor<2x6xf32>
    } : (tensor<4x6xf32>, tensor<6x8xf32>) -> tensor<4x6xf32>
    %1 = stablehlo.multiply %0, %arg0 : tensor<4x6xf32>
    return %1 : tensor<4x6xf32>
  }
  func.func private @cumsum(%arg0: tensor<2x6xf32>) -> tensor<2x6xf32> {
    %0 = call @cumsum_0(%arg0) : (tensor<2x6xf32>) -> tensor<2x6xf32>
    return %0 : tensor<2x6xf32>
  }
  func.func private @cumsum_0(%arg0: tensor<2x6xf32>) -> tensor<2x6xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<f32>
    %1 = "stablehlo.reduce_window"(%arg0, %0) <{base_dilations = array<i64: 1, 1>, padding = dense<[[0, 0], [5, 0]]> : tensor<2x2xi64>, window_dilations = array<i64: 1, 1>, window_dimensions = array<i64: 1, 6>, window_strides = array<i64: 1, 1>}> ({
    ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
      %3 = stablehlo.add %arg1, %arg2 : tensor<f32>
      stablehlo.return %3 : tensor<f32>
    }) : (tensor<2x6xf32>, tensor<f32>) -> tensor<2x6xf32>
    %2 = sdy.sharding_constraint %1 <@mesh, [{?}, {?}]> : tensor<2x6xf32>
    return %2 : tensor<2x6xf32>
  }
}
