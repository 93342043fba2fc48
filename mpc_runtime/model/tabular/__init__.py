"""The owner's passes for models of tables: scikit-learn, XGBoost and LightGBM. docs/scikit-learn.md describes them."""
