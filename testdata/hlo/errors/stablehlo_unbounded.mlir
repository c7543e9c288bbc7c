module {
  func.func @main(%x: tensor<4xf32>, %size: tensor<1xi32>) -> tensor<?xf32> {
    %y = stablehlo.dynamic_reshape %x, %size : (tensor<4xf32>, tensor<1xi32>) -> tensor<?xf32>
    return %y : tensor<?xf32>
  }
}
