//! What `#[kernel]` and `#[device]` expand to: a braced struct with the function's name. It lives in
//! the other namespace, so one `use` imports both.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, GenericParam, Ident, ItemFn, Pat, PatType, Result, ReturnType, Safety, Type};

use crate::statement::{Translator, traced_type};
use crate::unsupported;
use crate::views::KnownView;

pub(crate) fn kernel(function: ItemFn) -> Result<TokenStream> {
    let Parts { parameters, names, generics, turbofish, bounds, twin } = Parts::of(&function)?;
    if let ReturnType::Type(_, result) = &function.sig.output {
        return Err(syn::Error::new_spanned(
            result,
            "a kernel returns nothing; write to a `&mut Out` parameter",
        ));
    }
    let (mut extent, mut taken, mut passed, mut traced) =
        (None, Vec::new(), Vec::new(), Vec::new());
    for (parameter, name) in parameters.iter().zip(&names) {
        let ty = &*parameter.ty;
        match (ty, last_name(ty).as_deref()) {
            (Type::Path(_), Some(kind @ ("Index1" | "Index2" | "Index3" | "Group"))) => {
                if extent.replace(ty).is_some() {
                    return Err(syn::Error::new_spanned(
                        ty,
                        format!("this `{kind}` is a second position; a kernel takes one"),
                    ));
                }
                traced.push(quote!(inputs.position()));
                continue;
            }
            (Type::Reference(reference), _) => {
                let (view, mutable) = (&reference.elem, reference.mutability.is_some());
                taken.push(quote!(#name: ::kernweave::Tensor<'graph>));
                passed.push(
                    quote_spanned!(ty.span()=> .view::<#view>(stringify!(#name), #name, #mutable)),
                );
            }
            _ => {
                taken.push(quote_spanned!(ty.span()=> #name: impl ::kernweave::KernelArgument<'graph, #ty>));
                passed.push(quote_spanned!(ty.span()=> .value::<#ty>(stringify!(#name), #name)));
            }
        }
        traced.push(quote!(inputs.take()));
    }
    let name = &function.sig.ident;
    let missing = |what| syn::Error::new_spanned(name, format!("a kernel needs {what}"));
    let extent = extent.ok_or_else(|| {
        missing("a position: add `at: Index1` (or `Index2`, `Index3`), or `group: Group`")
    })?;
    let first_view = parameters
        .iter()
        .zip(&names)
        .find(|(parameter, _)| matches!(*parameter.ty, Type::Reference(_)));
    let (_, first_view) = first_view
        .ok_or_else(|| missing("a tensor: add a `&View`, `&mut View` or `&mut Out` parameter"))?;

    let (documentation, others): (Vec<_>, Vec<_>) =
        function.attrs.iter().partition(|attribute| attribute.path().is_ident("doc"));
    let (visibility, signature, body) = (&function.vis, &function.sig, &function.block);
    let extent_name = Ident::new("extent", Span::mixed_site());
    Ok(quote! {
        #(#documentation)*
        #[allow(non_camel_case_types)]
        #visibility struct #name {}

        const _: () = {
            #(#others)*
            #[allow(dead_code, clippy::needless_range_loop)]
            #signature #body
        };

        #[allow(dead_code, clippy::too_many_arguments)]
        impl #name {
            /// Adds a launch of the kernel to the graph of its tensors.
            #[track_caller]
            #visibility fn launch<'graph, #(#generics),*>(#extent_name: impl ::kernweave::Extent<#extent>, #(#taken),*) #bounds {
                ::kernweave::__private::KernelCall::new(concat!(module_path!(), "::", stringify!(#name)), #first_view, #extent_name)
                    #(#passed)*
                    .finish(&Self::__enter #turbofish, Self::__enter #turbofish);
            }

            fn __enter<#(#generics),*>(inputs: &mut ::kernweave::__private::Inputs) #bounds {
                Self::__trace #turbofish (#(#traced),*);
            }

            #twin
        }
    })
}

pub(crate) fn device(function: &ItemFn) -> Result<TokenStream> {
    let Parts { parameters, names, generics, turbofish, bounds, twin } = Parts::of(function)?;
    let (visibility, name) = (&function.vis, &function.sig.ident);
    let map = match (MapResults::of(&function.sig.output), names.split_first()) {
        (Some(results), Some((first, others))) if parameters.iter().all(|p| is_data(&p.ty)) => {
            let (types, inputs) = (
                parameters.iter().map(|parameter| &parameter.ty),
                names.iter().map(|_| quote!(inputs.take())),
            );
            let tensor = |nth: usize| format_ident!("result{nth}", span = Span::mixed_site());
            let tensors = Vec::from_iter((0..results.types.len()).map(tensor));
            let returned_type =
                results.shaped(tensors.iter().map(|_| quote!(::kernweave::Tensor<'graph>)));
            let (returned, result_types) =
                (results.shaped(tensors.iter().map(|it| quote!(#it))), &results.types);
            Some(quote! {
                /// Applies the function to each element of its operands, which broadcast.
                #[track_caller]
                #visibility fn map<'graph, #(#generics),*>(#first: ::kernweave::Tensor<'graph>, #(#others: impl Into<::kernweave::Operand<'graph>>),*) -> #returned_type #bounds {
                    let [#(#tensors),*] = ::kernweave::__private::MapCall::new(concat!(module_path!(), "::", stringify!(#name)), #first)
                        #(.operand::<#types>(#names))*
                        #(.result::<#result_types>())*
                        .finish(&Self::__enter #turbofish, Self::__enter #turbofish);
                    #returned
                }

                fn __enter<#(#generics),*>(inputs: &mut ::kernweave::__private::Inputs) #bounds {
                    let result = Self::__trace #turbofish (#(#inputs),*);
                    inputs.give(result);
                }
            })
        }
        _ => None,
    };
    let summary = format!("The device function [`{name}()`].");
    Ok(quote! {
        #[doc = #summary]
        #[allow(non_camel_case_types, dead_code)]
        #visibility struct #name {}

        #[allow(dead_code, clippy::too_many_arguments)]
        impl #name {
            #map
            #twin
        }
    })
}

/// What a device function returns, where `map` can give a tensor for each part of that.
struct MapResults<'f> {
    types: Vec<&'f Type>,
    is_tuple: bool,
}

impl<'f> MapResults<'f> {
    fn of(output: &'f ReturnType) -> Option<Self> {
        let ReturnType::Type(_, result) = output else { return None };
        let mut result = &**result;
        // `macro_rules!` wraps each type that it substitutes.
        while let Type::Group(group) = result {
            result = &group.elem;
        }
        let (types, is_tuple) = match result {
            Type::Tuple(tuple) => (Vec::from_iter(&tuple.elems), true),
            other => (vec![other], false),
        };
        (!types.is_empty() && types.iter().copied().all(is_data))
            .then_some(Self { types, is_tuple })
    }

    /// One of the `items` in the place of each result.
    fn shaped(&self, items: impl Iterator<Item = TokenStream>) -> TokenStream {
        if self.is_tuple { quote!((#(#items,)*)) } else { quote!(#(#items)*) }
    }
}

fn is_data(ty: &Type) -> bool {
    matches!(ty, Type::Path(_) | Type::Group(_))
        && !matches!(last_name(ty).as_deref(), Some("Group" | "View" | "Out"))
}

/// What both attributes need of a function.
struct Parts<'f> {
    parameters: Vec<&'f PatType>,
    /// A name for each parameter, whose pattern may not be one.
    names: Vec<Ident>,
    /// Without the lifetimes, since references are erased.
    generics: Vec<&'f GenericParam>,
    turbofish: TokenStream,
    bounds: Option<&'f syn::WhereClause>,
    /// The function that builds the IR.
    twin: TokenStream,
}

impl<'f> Parts<'f> {
    fn of(function: &'f ItemFn) -> Result<Self> {
        let signature = &function.sig;
        let unsafety = match signature.safety {
            Safety::Unsafe(keyword) => Some(keyword.span),
            _ => None,
        };
        if let Some(keyword) = signature.asyncness.map(|k| k.span).or(unsafety) {
            return Err(syn::Error::new(
                keyword,
                "kernels have no `async` or `unsafe` functions; an `unsafe` block inside is allowed",
            ));
        }
        let typed = |input: &'f FnArg| match input {
            FnArg::Typed(parameter) => Ok(parameter),
            FnArg::Receiver(receiver) => {
                Err(unsupported(receiver, "methods", "write a free function"))
            }
        };
        let parameters: Vec<_> = signature.inputs.iter().map(typed).collect::<Result<_>>()?;
        let name = |(index, parameter): (usize, &&PatType)| match &*parameter.pat {
            Pat::Ident(binding) => binding.ident.clone(),
            _ => format_ident!("argument{index}", span = Span::mixed_site()),
        };
        let names: Vec<_> = parameters.iter().enumerate().map(name).collect();
        let generics: Vec<_> = signature
            .generics
            .params
            .iter()
            .filter(|p| !matches!(p, GenericParam::Lifetime(_)))
            .collect();
        let arguments = generics.iter().map(|parameter| match parameter {
            GenericParam::Type(parameter) => &parameter.ident,
            GenericParam::Const(parameter) => &parameter.ident,
            GenericParam::Lifetime(parameter) => &parameter.lifetime.ident,
        });
        let (turbofish, bounds) =
            (quote!(::<#(#arguments),*>), signature.generics.where_clause.as_ref());

        let mut translator = Translator::new();
        let bind = |(parameter, name): (&&PatType, &Ident)| {
            let bindings = translator.bind(&parameter.pat, &quote!(#name));
            translator.note_view(&parameter.pat, KnownView::of_type(&parameter.ty));
            bindings
        };
        let bindings: Vec<_> = parameters.iter().zip(&names).map(bind).collect::<Result<_>>()?;
        let types: Vec<_> =
            parameters.iter().map(|parameter| traced_type(&parameter.ty)).collect::<Result<_>>()?;
        let result = match &signature.output {
            ReturnType::Default => quote!(::kernweave::__private::Expr<()>),
            ReturnType::Type(_, result) => traced_type(result)?,
        };
        let (exit, body, visibility) =
            (translator.function_exit.clone(), translator.block(&function.block)?, &function.vis);
        let call = quote_spanned!(signature.ident.span()=> __kw::function(|#exit| { #(#bindings)* #body }));
        let twin = quote! {
            #[doc(hidden)]
            #[allow(unused, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
            #visibility fn __trace<#(#generics),*>(#(#names: #types),*) -> #result #bounds {
                use ::kernweave::__private as __kw;
                #call
            }
        };
        Ok(Self { parameters, names, generics, turbofish, bounds, twin })
    }
}

fn last_name(ty: &Type) -> Option<String> {
    match ty {
        Type::Path(path) => path.path.segments.last().map(|segment| segment.ident.to_string()),
        _ => None,
    }
}
