"""SVI, MAP and NUTS. All start from the closed-form fit."""
