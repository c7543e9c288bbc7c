module @IrToHlo.177 attributes {mhlo.cross_program_prefetches = [], mhlo.input_output_alias = [], mhlo.is_dynamic = false, mhlo.use_auto_spmd_partitioning = false} {
  func.func @main(%arg0: tensor<22xi64> {mhlo.sharding = "{devices=[4]0,1,2,3}"}, %arg1: tensor<7xf32> {mhlo.sharding = "{replicated}"}, %arg2: tensor<7x30xf32> {mhlo.sharding = "{replicated}"}, %arg3: tensor<30xf32> {mhlo.sharding = "{replicated}"}, %arg4: tensor<30x13xf32> {mhlo.sharding = "{devices=[4,1]0,1,2,3}"}, %arg5: tensor<22x13xf32> {mhlo.sharding = "{devices=[4,1]0,1,2,3}"}, %arg6: tensor<f32> {mhlo.sharding = "{replicated}"}) -> (tensor<f32>, tensor<30x13xf32>, tensor<30xf32>, tensor<7x30xf32>, tensor<7xf32>) {
    %cst = stablehlo.constant dense<2.000000e+00> : tensor<22x30xf32>
    %cst_0 = stablehlo.constant dense<1.000000e+00> : tensor<22x30xf32>
    %c = stablehlo.constant dense<-100> : tensor<22xi64>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<22x7xf32>
    %cst_2 = stablehlo.constant dense<1.000000e+00> : tensor<22x7xf32>
    %cst_3 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %cst_5 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %arg0, dims = [0] : (tensor<22xi64>) -> tensor<22x7xi64>
    %1 = stablehlo.iota dim = 0 : tensor<7xi64>
    %2 = stablehlo.broadcast_in_dim %1, dims = [1] : (tensor<7xi64>) -> tensor<22x7xi64>
    %3 = stablehlo.compare  EQ, %0, %2 : (tensor<22x7xi64>, tensor<22x7xi64>) -> tensor<22x7xi1>
    %4 = stablehlo.select %3, %cst_2, %cst_1 : tensor<22x7xi1>, tensor<22x7xf32>
    %5 = stablehlo.compare  NE, %4, %cst_2 : (tensor<22x7xf32>, tensor<22x7xf32>) -> tensor<22x7xi1>
    %6 = stablehlo.negate %4 : tensor<22x7xf32>
    %7 = stablehlo.transpose %arg4, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[13,30]{0,1}"} : (tensor<30x13xf32>) -> tensor<13x30xf32>
    %8 = stablehlo.dot_general %arg5, %7, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<22x13xf32>, tensor<13x30xf32>) -> tensor<22x30xf32>
    %9 = stablehlo.broadcast_in_dim %arg3, dims = [1] : (tensor<30xf32>) -> tensor<22x30xf32>
    %10 = stablehlo.add %8, %9 : tensor<22x30xf32>
    %11 = stablehlo.tanh %10 : tensor<22x30xf32>
    %12 = stablehlo.transpose %arg2, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[30,7]{0,1}"} : (tensor<7x30xf32>) -> tensor<30x7xf32>
    %13 = stablehlo.dot_general %11, %12, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<22x30xf32>, tensor<30x7xf32>) -> tensor<22x7xf32>
    %14 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<7xf32>) -> tensor<22x7xf32>
    %15 = stablehlo.add %13, %14 : tensor<22x7xf32>
    %16 = stablehlo.reduce(%15 init: %cst_3) applies stablehlo.maximum across dimensions = [1] : (tensor<22x7xf32>, tensor<f32>) -> tensor<22xf32>
    %17 = stablehlo.broadcast_in_dim %16, dims = [0] : (tensor<22xf32>) -> tensor<22x7xf32>
    %18 = stablehlo.subtract %15, %17 : tensor<22x7xf32>
    %19 = stablehlo.exponential %18 : tensor<22x7xf32>
    %20 = stablehlo.reduce(%19 init: %cst_4) applies stablehlo.add across dimensions = [1] : (tensor<22x7xf32>, tensor<f32>) -> tensor<22xf32>
    %21 = stablehlo.log %20 : tensor<22xf32>
    %22 = stablehlo.broadcast_in_dim %21, dims = [0] : (tensor<22xf32>) -> tensor<22x7xf32>
    %23 = stablehlo.subtract %18, %22 : tensor<22x7xf32>
    %24 = stablehlo.multiply %6, %23 : tensor<22x7xf32>
    %25 = stablehlo.select %5, %cst_1, %24 : tensor<22x7xi1>, tensor<22x7xf32>
    %26 = stablehlo.compare  NE, %arg0, %c : (tensor<22xi64>, tensor<22xi64>) -> tensor<22xi1>
    %27 = stablehlo.broadcast_in_dim %26, dims = [0] : (tensor<22xi1>) -> tensor<22x7xi1>
    %28 = stablehlo.select %27, %cst_2, %cst_1 : tensor<22x7xi1>, tensor<22x7xf32>
    %29 = stablehlo.multiply %28, %4 : tensor<22x7xf32>
    %30 = stablehlo.multiply %25, %29 : tensor<22x7xf32>
    %31 = stablehlo.reduce(%30 init: %cst_4) applies stablehlo.add across dimensions = [0, 1] : (tensor<22x7xf32>, tensor<f32>) -> tensor<f32>
    %32 = stablehlo.reduce(%29 init: %cst_4) applies stablehlo.add across dimensions = [0, 1] : (tensor<22x7xf32>, tensor<f32>) -> tensor<f32>
    %33 = stablehlo.divide %31, %32 : tensor<f32>
    %34 = stablehlo.transpose %arg5, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[13,22]{0,1}"} : (tensor<22x13xf32>) -> tensor<13x22xf32>
    %35 = stablehlo.multiply %6, %29 : tensor<22x7xf32>
    %36 = stablehlo.compare  NE, %32, %cst_4 : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %37 = stablehlo.select %36, %32, %cst_5 : tensor<i1>, tensor<f32>
    %38 = stablehlo.broadcast_in_dim %37, dims = [] : (tensor<f32>) -> tensor<22x7xf32>
    %39 = stablehlo.divide %35, %38 : tensor<22x7xf32>
    %40 = stablehlo.exponential %23 : tensor<22x7xf32>
    %41 = stablehlo.reduce(%39 init: %cst_4) applies stablehlo.add across dimensions = [1] : (tensor<22x7xf32>, tensor<f32>) -> tensor<22xf32>
    %42 = stablehlo.broadcast_in_dim %41, dims = [0] : (tensor<22xf32>) -> tensor<22x7xf32>
    %43 = stablehlo.multiply %40, %42 : tensor<22x7xf32>
    %44 = stablehlo.subtract %39, %43 : tensor<22x7xf32>
    %45 = stablehlo.dot_general %44, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<22x7xf32>, tensor<7x30xf32>) -> tensor<22x30xf32>
    %46 = stablehlo.power %11, %cst : tensor<22x30xf32>
    %47 = stablehlo.subtract %cst_0, %46 : tensor<22x30xf32>
    %48 = stablehlo.multiply %45, %47 : tensor<22x30xf32>
    %49 = stablehlo.dot_general %34, %48, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<13x22xf32>, tensor<22x30xf32>) -> tensor<13x30xf32>
    %50 = stablehlo.transpose %49, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[30,13]{0,1}"} : (tensor<13x30xf32>) -> tensor<30x13xf32>
    %51 = stablehlo.broadcast_in_dim %arg6, dims = [] : (tensor<f32>) -> tensor<30x13xf32>
    %52 = stablehlo.multiply %50, %51 : tensor<30x13xf32>
    %53 = stablehlo.add %arg4, %52 : tensor<30x13xf32>
    %54 = stablehlo.custom_call @Sharding(%53) {backend_config = "", mhlo.sharding = "{devices=[4,1]0,1,2,3}"} : (tensor<30x13xf32>) -> tensor<30x13xf32>
    %55 = stablehlo.reduce(%48 init: %cst_4) applies stablehlo.add across dimensions = [0] : (tensor<22x30xf32>, tensor<f32>) -> tensor<30xf32>
    %56 = stablehlo.broadcast_in_dim %arg6, dims = [] : (tensor<f32>) -> tensor<30xf32>
    %57 = stablehlo.multiply %55, %56 : tensor<30xf32>
    %58 = stablehlo.add %arg3, %57 : tensor<30xf32>
    %59 = stablehlo.transpose %11, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[30,22]{0,1}"} : (tensor<22x30xf32>) -> tensor<30x22xf32>
    %60 = stablehlo.dot_general %59, %44, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<30x22xf32>, tensor<22x7xf32>) -> tensor<30x7xf32>
    %61 = stablehlo.transpose %60, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[7,30]{0,1}"} : (tensor<30x7xf32>) -> tensor<7x30xf32>
    %62 = stablehlo.broadcast_in_dim %arg6, dims = [] : (tensor<f32>) -> tensor<7x30xf32>
    %63 = stablehlo.multiply %61, %62 : tensor<7x30xf32>
    %64 = stablehlo.add %arg2, %63 : tensor<7x30xf32>
    %65 = stablehlo.reduce(%44 init: %cst_4) applies stablehlo.add across dimensions = [0] : (tensor<22x7xf32>, tensor<f32>) -> tensor<7xf32>
    %66 = stablehlo.broadcast_in_dim %arg6, dims = [] : (tensor<f32>) -> tensor<7xf32>
    %67 = stablehlo.multiply %65, %66 : tensor<7xf32>
    %68 = stablehlo.add %arg1, %67 : tensor<7xf32>
    return %33, %54, %58, %64, %68 : tensor<f32>, tensor<30x13xf32>, tensor<30xf32>, tensor<7x30xf32>, tensor<7xf32>
  }
}
