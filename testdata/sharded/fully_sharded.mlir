module @jit_fully_sharded attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["i"=2, "j"=2]> {stablehlo.mesh = {axes = [{name = "i", size = 2 : i64}, {name = "j", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<24x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"i", "j"}]>}, %arg1: tensor<3x16x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"i", "j"}, {}]>}, %arg2: tensor<3x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"i", "j"}]>}, %arg3: tensor<8x32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"i", "j"}, {}]>}) -> (tensor<24x16xf32> {jax.result_info = "result[0]"}, tensor<3x16x16xf32> {jax.result_info = "result[1]"}, tensor<3x16xf32> {jax.result_info = "result[2]"}) {
    %0 = stablehlo.abs %arg3 : tensor<8x32xf32>
    %cst = stablehlo.constant dense<5.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<8x32xf32>
    %2 = stablehlo.multiply %0, %1 : tensor<8x32xf32>
    %3 = stablehlo.convert %2 : (tensor<8x32xf32>) -> tensor<8x32xi32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %4 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<8x32xi32>
    %5 = stablehlo.compare LT, %3, %4, SIGNED : (tensor<8x32xi32>, tensor<8x32xi32>) -> tensor<8x32xi1>
    %c_0 = stablehlo.constant dense<24> : tensor<i32>
    %6 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<8x32xi32>
    %7 = stablehlo.add %3, %6 : tensor<8x32xi32>
    %8 = stablehlo.select %5, %7, %3 : tensor<8x32xi1>, tensor<8x32xi32>
    %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<8x32xi32>) -> tensor<8x32x1xi32>
    %10 = "stablehlo.gather"(%arg0, %9) <{dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 2>, indices_are_sorted = false, slice_sizes = array<i64: 1, 16>}> : (tensor<24x16xf32>, tensor<8x32x1xi32>) -> tensor<8x32x16xf32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %11 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<3x8x32x16xf32>
    %c_2 = stablehlo.constant dense<0> : tensor<i32>
    %12:5 = stablehlo.while(%iterArg = %arg1, %iterArg_10 = %arg2, %iterArg_11 = %c_2, %iterArg_12 = %10, %iterArg_13 = %11) : tensor<3x16x16xf32>, tensor<3x16xf32>, tensor<i32>, tensor<8x32x16xf32>, tensor<3x8x32x16xf32>
    cond {
      %c_14 = stablehlo.constant dense<3> : tensor<i32>
      %26 = stablehlo.compare LT, %iterArg_11, %c_14, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %26 : tensor<i1>
    } do {
      %26 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_11) : (tensor<3x16x16xf32>, tensor<i32>) -> tensor<16x16xf32>
      %27 = func.call @dynamic_index_in_dim_0(%iterArg_10, %iterArg_11) : (tensor<3x16xf32>, tensor<i32>) -> tensor<16xf32>
      %28 = stablehlo.broadcast_in_dim %27, dims = [2] : (tensor<16xf32>) -> tensor<1x1x16xf32>
      %29 = stablehlo.broadcast_in_dim %28, dims = [0, 1, 2] : (tensor<1x1x16xf32>) -> tensor<8x32x16xf32>
      %30 = stablehlo.multiply %iterArg_12, %29 : tensor<8x32x16xf32>
      %31 = stablehlo.dot_general %30, %26, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x32x16xf32>, tensor<16x16xf32>) -> tensor<8x32x16xf32>
      %cst_14 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
      %32 = stablehlo.broadcast_in_dim %cst_14, dims = [] : (tensor<f32>) -> tensor<8x32x16xf32>
      %33 = stablehlo.divide %31, %32 : tensor<8x32x16xf32>
      %34 = stablehlo.tanh %33 : tensor<8x32x16xf32>
      %35 = stablehlo.add %iterArg_12, %34 : tensor<8x32x16xf32>
      %36 = func.call @dynamic_update_index_in_dim(%iterArg_13, %iterArg_12, %iterArg_11) : (tensor<3x8x32x16xf32>, tensor<8x32x16xf32>, tensor<i32>) -> tensor<3x8x32x16xf32>
      %c_15 = stablehlo.constant dense<1> : tensor<i32>
      %37 = stablehlo.add %iterArg_11, %c_15 : tensor<i32>
      stablehlo.return %iterArg, %iterArg_10, %37, %35, %36 : tensor<3x16x16xf32>, tensor<3x16xf32>, tensor<i32>, tensor<8x32x16xf32>, tensor<3x8x32x16xf32>
    }
    %cst_3 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
    %13 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<8x32x16xf32>
    %14 = stablehlo.multiply %13, %12#3 : tensor<8x32x16xf32>
    %cst_4 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %cst_5 = stablehlo.constant dense<4.096000e+03> : tensor<f32>
    %15 = stablehlo.divide %cst_4, %cst_5 : tensor<f32>
    %16 = stablehlo.broadcast_in_dim %15, dims = [] : (tensor<f32>) -> tensor<8x32x16xf32>
    %17 = stablehlo.multiply %16, %14 : tensor<8x32x16xf32>
    %cst_6 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %18 = stablehlo.broadcast_in_dim %cst_6, dims = [] : (tensor<f32>) -> tensor<3x16x16xf32>
    %cst_7 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %19 = stablehlo.broadcast_in_dim %cst_7, dims = [] : (tensor<f32>) -> tensor<3x16xf32>
    %c_8 = stablehlo.constant dense<0> : tensor<i32>
    %20:7 = stablehlo.while(%iterArg = %12#4, %iterArg_10 = %arg1, %iterArg_11 = %arg2, %iterArg_12 = %c_8, %iterArg_13 = %17, %iterArg_14 = %18, %iterArg_15 = %19) : tensor<3x8x32x16xf32>, tensor<3x16x16xf32>, tensor<3x16xf32>, tensor<i32>, tensor<8x32x16xf32>, tensor<3x16x16xf32>, tensor<3x16xf32>
    cond {
      %c_16 = stablehlo.constant dense<3> : tensor<i32>
      %26 = stablehlo.compare LT, %iterArg_12, %c_16, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %26 : tensor<i1>
    } do {
      %c_16 = stablehlo.constant dense<3> : tensor<i32>
      %26 = stablehlo.subtract %c_16, %iterArg_12 : tensor<i32>
      %c_17 = stablehlo.constant dense<1> : tensor<i32>
      %27 = stablehlo.subtract %26, %c_17 : tensor<i32>
      %28 = func.call @dynamic_index_in_dim_1(%iterArg, %27) : (tensor<3x8x32x16xf32>, tensor<i32>) -> tensor<8x32x16xf32>
      %29 = func.call @dynamic_index_in_dim(%iterArg_10, %27) : (tensor<3x16x16xf32>, tensor<i32>) -> tensor<16x16xf32>
      %30 = func.call @dynamic_index_in_dim_0(%iterArg_11, %27) : (tensor<3x16xf32>, tensor<i32>) -> tensor<16xf32>
      %31:4 = stablehlo.optimization_barrier %28, %29, %30, %iterArg_13 : tensor<8x32x16xf32>, tensor<16x16xf32>, tensor<16xf32>, tensor<8x32x16xf32>
      %32 = stablehlo.broadcast_in_dim %31#2, dims = [2] : (tensor<16xf32>) -> tensor<1x1x16xf32>
      %33 = stablehlo.broadcast_in_dim %32, dims = [0, 1, 2] : (tensor<1x1x16xf32>) -> tensor<8x32x16xf32>
      %34 = stablehlo.multiply %31#0, %33 : tensor<8x32x16xf32>
      %35 = stablehlo.dot_general %34, %31#1, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x32x16xf32>, tensor<16x16xf32>) -> tensor<8x32x16xf32>
      %cst_18 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
      %36 = stablehlo.broadcast_in_dim %cst_18, dims = [] : (tensor<f32>) -> tensor<8x32x16xf32>
      %37 = stablehlo.divide %35, %36 : tensor<8x32x16xf32>
      %38 = stablehlo.tanh %37 : tensor<8x32x16xf32>
      %cst_19 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %39 = stablehlo.broadcast_in_dim %cst_19, dims = [] : (tensor<f32>) -> tensor<8x32x16xf32>
      %40 = stablehlo.add %39, %38 : tensor<8x32x16xf32>
      %cst_20 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %41 = stablehlo.broadcast_in_dim %cst_20, dims = [] : (tensor<f32>) -> tensor<8x32x16xf32>
      %42 = stablehlo.subtract %41, %38 : tensor<8x32x16xf32>
      %43 = stablehlo.multiply %40, %42 : tensor<8x32x16xf32>
      %44 = stablehlo.multiply %31#3, %43 : tensor<8x32x16xf32>
      %cst_21 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
      %45 = stablehlo.broadcast_in_dim %cst_21, dims = [] : (tensor<f32>) -> tensor<8x32x16xf32>
      %46 = stablehlo.divide %44, %45 : tensor<8x32x16xf32>
      %47 = stablehlo.dot_general %46, %34, contracting_dims = [0, 1] x [0, 1], precision = [DEFAULT, DEFAULT] : (tensor<8x32x16xf32>, tensor<8x32x16xf32>) -> tensor<16x16xf32>
      %48 = stablehlo.transpose %47, dims = [1, 0] : (tensor<16x16xf32>) -> tensor<16x16xf32>
      %49 = stablehlo.dot_general %46, %31#1, contracting_dims = [2] x [1], precision = [DEFAULT, DEFAULT] : (tensor<8x32x16xf32>, tensor<16x16xf32>) -> tensor<8x32x16xf32>
      %50 = stablehlo.multiply %31#0, %49 : tensor<8x32x16xf32>
      %cst_22 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %51 = stablehlo.reduce(%50 init: %cst_22) applies stablehlo.add across dimensions = [0, 1] : (tensor<8x32x16xf32>, tensor<f32>) -> tensor<16xf32>
      %52 = stablehlo.reshape %51 : (tensor<16xf32>) -> tensor<1x1x16xf32>
      %53 = stablehlo.broadcast_in_dim %32, dims = [0, 1, 2] : (tensor<1x1x16xf32>) -> tensor<8x32x16xf32>
      %54 = stablehlo.multiply %49, %53 : tensor<8x32x16xf32>
      %55 = stablehlo.add %31#3, %54 : tensor<8x32x16xf32>
      %cst_23 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %56 = stablehlo.reduce(%52 init: %cst_23) applies stablehlo.add across dimensions = [0, 1] : (tensor<1x1x16xf32>, tensor<f32>) -> tensor<16xf32>
      %57 = func.call @dynamic_update_index_in_dim_2(%iterArg_14, %48, %27) : (tensor<3x16x16xf32>, tensor<16x16xf32>, tensor<i32>) -> tensor<3x16x16xf32>
      %58 = func.call @dynamic_update_index_in_dim_3(%iterArg_15, %56, %27) : (tensor<3x16xf32>, tensor<16xf32>, tensor<i32>) -> tensor<3x16xf32>
      %c_24 = stablehlo.constant dense<1> : tensor<i32>
      %59 = stablehlo.add %iterArg_12, %c_24 : tensor<i32>
      stablehlo.return %iterArg, %iterArg_10, %iterArg_11, %59, %55, %57, %58 : tensor<3x8x32x16xf32>, tensor<3x16x16xf32>, tensor<3x16xf32>, tensor<i32>, tensor<8x32x16xf32>, tensor<3x16x16xf32>, tensor<3x16xf32>
    }
    %cst_9 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %21 = stablehlo.broadcast_in_dim %cst_9, dims = [] : (tensor<f32>) -> tensor<24x16xf32>
    %22 = "stablehlo.scatter"(%21, %9, %20#4) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [2], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 2>, unique_indices = false}> ({
    ^bb0(%arg4: tensor<f32>, %arg5: tensor<f32>):
      %26 = stablehlo.add %arg4, %arg5 : tensor<f32>
      stablehlo.return %26 : tensor<f32>
    }) : (tensor<24x16xf32>, tensor<8x32x1xi32>, tensor<8x32x16xf32>) -> tensor<24x16xf32>
    %23 = stablehlo.subtract %arg0, %22 : tensor<24x16xf32>
    %24 = stablehlo.subtract %arg1, %20#5 : tensor<3x16x16xf32>
    %25 = stablehlo.subtract %arg2, %20#6 : tensor<3x16xf32>
    return %23, %24, %25 : tensor<24x16xf32>, tensor<3x16x16xf32>, tensor<3x16xf32>
  }
  func.func private @dynamic_index_in_dim(%arg0: tensor<3x16x16xf32>, %arg1: tensor<i32>) -> tensor<16x16xf32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 16, 16] : (tensor<3x16x16xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x16xf32>
    %1 = stablehlo.reshape %0 : (tensor<1x16x16xf32>) -> tensor<16x16xf32>
    return %1 : tensor<16x16xf32>
  }
  func.func private @dynamic_index_in_dim_0(%arg0: tensor<3x16xf32>, %arg1: tensor<i32>) -> tensor<16xf32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, sizes = [1, 16] : (tensor<3x16xf32>, tensor<i32>, tensor<i32>) -> tensor<1x16xf32>
    %1 = stablehlo.reshape %0 : (tensor<1x16xf32>) -> tensor<16xf32>
    return %1 : tensor<16xf32>
  }
  func.func private @dynamic_update_index_in_dim(%arg0: tensor<3x8x32x16xf32>, %arg1: tensor<8x32x16xf32>, %arg2: tensor<i32>) -> tensor<3x8x32x16xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2, 3] : (tensor<8x32x16xf32>) -> tensor<1x8x32x16xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %c_1 = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c, %c_0, %c_1 : (tensor<3x8x32x16xf32>, tensor<1x8x32x16xf32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<3x8x32x16xf32>
    return %1 : tensor<3x8x32x16xf32>
  }
  func.func private @dynamic_index_in_dim_1(%arg0: tensor<3x8x32x16xf32>, %arg1: tensor<i32>) -> tensor<8x32x16xf32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %c_1 = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, %c_1, sizes = [1, 8, 32, 16] : (tensor<3x8x32x16xf32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x8x32x16xf32>
    %1 = stablehlo.reshape %0 : (tensor<1x8x32x16xf32>) -> tensor<8x32x16xf32>
    return %1 : tensor<8x32x16xf32>
  }
  func.func private @dynamic_update_index_in_dim_2(%arg0: tensor<3x16x16xf32>, %arg1: tensor<16x16xf32>, %arg2: tensor<i32>) -> tensor<3x16x16xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<16x16xf32>) -> tensor<1x16x16xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c, %c_0 : (tensor<3x16x16xf32>, tensor<1x16x16xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<3x16x16xf32>
    return %1 : tensor<3x16x16xf32>
  }
  func.func private @dynamic_update_index_in_dim_3(%arg0: tensor<3x16xf32>, %arg1: tensor<16xf32>, %arg2: tensor<i32>) -> tensor<3x16xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<16xf32>) -> tensor<1x16xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<3x16xf32>, tensor<1x16xf32>, tensor<i32>, tensor<i32>) -> tensor<3x16xf32>
    return %1 : tensor<3x16xf32>
  }
}
