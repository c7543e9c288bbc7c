//! MLIR's types as shapes.

use super::syntax::{inside, last_types};
use super::tree::File;
use crate::array::{ArrayShape, ElementType, Shape, UNKNOWN_SIZE};
use crate::hlo::Diagnostic;
use crate::import::raw::DEPTH_LIMIT;
use crate::import::syntax::{integer, quote};
use std::rc::Rc;

#[derive(Clone, PartialEq)]
pub struct Type {
    /// A quantized array has the type of the integers that store it.
    pub shape: Shape,
    pub quantization: Option<Rc<Quantization>>,
}

impl From<Shape> for Type {
    fn from(shape: Shape) -> Self {
        Self { shape, quantization: None }
    }
}

/// How the integers of a quantized array stand for real numbers.
#[derive(PartialEq)]
pub struct Quantization {
    pub stored: ElementType,
    pub range: (i128, i128),
    pub expressed: ElementType,
    /// The dimension that has a scale and a zero point for each position. Otherwise there is one of each.
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<f64>,
}

impl Quantization {
    /// Reads `i8:f32, 0.5:-3` or `i8<-127:127>:f32:1, {0.5, 0.25:1}`.
    fn read(text: &str) -> Result<Self, String> {
        let malformed = || format!("unsupported quantized type {}", quote(text));
        let (types, parameters) = text.split_once(',').ok_or_else(malformed)?;
        let (stored, range, rest) = match types.split(['<', '>', ':']).map(str::trim).collect::<Vec<_>>()[..] {
            [stored, least, greatest, "", ref rest @ ..] => {
                (stored, Some((integer(least)?, integer(greatest)?)), rest.to_vec())
            }
            [stored, ref rest @ ..] => (stored, None, rest.to_vec()),
            [] => return Err(malformed()),
        };
        let (stored, expressed) = (element_type(stored)?, element_type(rest.first().ok_or_else(malformed)?)?);
        if !stored.is_integer() || !expressed.is_float() {
            return Err(malformed());
        }
        let pair = |pair: &str| {
            let (scale, zero_point) = pair.split_once(':').unwrap_or((pair, "0"));
            scale.trim().parse::<f64>().ok().zip(zero_point.trim().parse::<f64>().ok())
        };
        let pairs: Option<_> = parameters.trim().trim_matches(['{', '}']).split(',').map(pair).collect();
        let (scales, zero_points) = pairs.ok_or_else(malformed)?;
        let axis = rest.get(1).map(|axis| integer(axis)).transpose()?;
        Ok(Self { stored, range: range.unwrap_or(stored.integer_range()), expressed, axis, scales, zero_points })
    }
}

/// Several values travel as a tuple.
pub fn one_or_tuple(types: &[Type]) -> Shape {
    match types {
        [one] => one.shape.clone(),
        _ => tuple(types),
    }
}

pub fn tuple(types: &[Type]) -> Shape {
    Shape::Tuple(types.iter().map(|ty| ty.shape.clone()).collect())
}

pub fn element_type(name: &str) -> Result<ElementType, String> {
    let in_hlo = match name {
        "i1" => "pred".into(),
        "index" => "s64".into(),
        "complex<f32>" => "c64".into(),
        "complex<f64>" => "c128".into(),
        _ => match (name.strip_prefix("ui"), name.strip_prefix("si").or(name.strip_prefix('i'))) {
            (Some(bits), _) => format!("u{bits}"),
            (_, Some(bits)) => format!("s{bits}"),
            _ => name.to_lowercase(),
        },
    };
    ElementType::from_name(&in_hlo).ok_or_else(|| format!("unsupported element type {}", quote(name)))
}

impl<'t> File<'t> {
    pub fn read_type(&self, text: &'t str) -> Result<Type, Diagnostic> {
        self.nested_type(text, 0).map_err(|why| self.fault(text, why))
    }

    pub fn read_types(&self, texts: &[&'t str]) -> Result<Vec<Type>, Diagnostic> {
        texts.iter().map(|text| self.read_type(text)).collect()
    }

    fn nested_type(&self, text: &'t str, depth: usize) -> Result<Type, String> {
        let text = self.resolve(text);
        let elements = || match inside(text) {
            _ if depth >= DEPTH_LIMIT => Err(format!("tuples are nested more than {DEPTH_LIMIT} deep")),
            "" => Ok(Vec::new()),
            listed => last_types(listed)?.into_iter().map(|text| self.nested_type(text, depth + 1)).collect(),
        };
        match text.split('<').next().unwrap_or_default() {
            "tensor" => self.tensor(inside(text)),
            "tuple" => Ok(tuple(&elements()?).into()),
            // An asynchronous operation is done at its start.
            "!stablehlo.future" => Ok(one_or_tuple(&elements()?).into()),
            "!stablehlo.token" => Ok(Shape::Token.into()),
            _ => Err(format!("unsupported type {}", quote(text))),
        }
    }

    /// Reads `2x?xf32, #stablehlo.bounds<?, 8>`.
    fn tensor(&self, mut rest: &'t str) -> Result<Type, String> {
        let mut sizes = Vec::new();
        while rest.starts_with(|c: char| c.is_ascii_digit() || "?*".contains(c))
            && let Some((size, after)) = rest.split_once('x')
        {
            sizes.push(size.trim());
            rest = after.trim_start();
        }
        let (element, encoding) = match rest.split_once('#') {
            Some((element, _)) => {
                (element.trim_end().trim_end_matches(',').trim_end(), self.resolve(&rest[element.len()..]))
            }
            None => (rest, ""),
        };
        let bounds: Vec<&str> = match encoding.split('<').next() {
            Some("#stablehlo.bounds") => inside(encoding).split(',').collect(),
            Some("#stablehlo.type_extensions") => inside(inside(encoding)).split(',').collect(),
            Some("") => Vec::new(),
            _ => return Err(format!("unsupported encoding {}", quote(encoding))),
        };
        let read = |(dim, &size): (usize, &&str)| match (size, bounds.get(dim).map(|bound| bound.trim())) {
            ("*", _) => Err("an array must have a rank".into()),
            ("?", None | Some("?")) => Ok(None),
            ("?", Some(bound)) => integer(bound).map(Some),
            _ => integer(size).map(Some),
        };
        let known = sizes.iter().enumerate().map(read).collect::<Result<Vec<Option<u64>>, String>>()?;
        let dynamic_dims = (0..sizes.len()).filter(|&dim| sizes[dim] == "?" && known[dim].is_some()).collect();
        let element = self.resolve(element);
        let quantization =
            element.starts_with("!quant.uniform<").then(|| Quantization::read(inside(element))).transpose()?;
        let ty = quantization.as_ref().map_or_else(|| element_type(element), |quantization| Ok(quantization.stored))?;
        ArrayShape::checked(ty, known.iter().flatten().copied()).ok_or("this array is too large")?;
        let dims = known.iter().map(|size| size.map_or(UNKNOWN_SIZE, |size| size as i64)).collect();
        Ok(Type { shape: ArrayShape { ty, dims, dynamic_dims }.into(), quantization: quantization.map(Rc::new) })
    }
}
